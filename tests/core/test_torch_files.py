"""Files that torch saved, in its zip format and in that of torch before 1.6."""

import io
import logging
import os
import pickle
import subprocess
import sys
import zipfile
from collections import Counter

import numpy as np
import pytest
import torch

from sgg.errors import InputError
from sgg.io import torch_files
from sgg.io.reference_weights import read_checkpoint
from sgg.io.torch_files import read_array, read_state_dict


@pytest.fixture(params=[True, False], ids=["zip", "old"])
def saved(request, tmp_path):
    def save(value):
        torch.save(value, tmp_path / "saved.pth", _use_new_zipfile_serialization=request.param)
        return tmp_path / "saved.pth"

    return save


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def test_a_checkpoint_as_the_reference_saves_it(saved):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(4, 3)).sum().backward()
    optimizer.step()
    scheduler = {"best": np.float64(0.6), "logger": logging.getLogger("training"), "milestones": Counter([3])}
    rest = {"optimizer": optimizer.state_dict(), "scheduler": scheduler, "seen": {1}, "device": torch.device("cpu")}
    found = read_checkpoint(saved({"model": model.state_dict(prefix="module."), **rest}))
    torch.testing.assert_close(found, {name: value.float() for name, value in model.state_dict().items()})


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16, torch.int32, torch.uint8, torch.bool])
def test_views_of_a_shared_storage(saved, dtype):
    whole = torch.arange(24).to(dtype).view(4, 6)
    tensors = {"whole": whole, "rows": whole[1:3], "turned": whole.T, "spaced": whole[1::2, 1::3], "one": whole[2, 2]}
    tensors |= {"none": whole[:0], "parameter": torch.nn.Parameter(torch.ones(2))}
    expected = {name: value.detach().float() for name, value in tensors.items()}
    torch.testing.assert_close(read_checkpoint(saved(tensors)), expected, rtol=0, atol=0)


def write_old_format(path, offset, shape, strides, view=None):
    """By hand: one tensor on a storage of the numbers 0 to 9."""
    storage, file = object(), io.BytesIO()

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return ("storage", torch.LongStorage, "7", "cuda:3", 10, view) if value is storage else None

    tensor = Call(torch._utils._rebuild_tensor, (storage, offset, shape, strides))
    for part in (torch_files.OLD_FORMAT_MAGIC, 1001, {}, tensor, ["7"]):
        Pickler(file, 2).dump(part)
    path.write_bytes(file.getvalue() + np.int64([10, *range(10)]).tobytes())
    return path


def test_a_storage_that_is_a_view_of_another(tmp_path):
    assert read_array(write_old_format(tmp_path / "view.pth", 1, (2,), (2,), view=("8", 4, 6))).tolist() == [5, 7]


@pytest.mark.parametrize("layout", [(9, (2,), (1,)), (-1, (2,), (1,)), (0, (2,), (-1,)), (0, (10**12,), (0,))], ids=str)
def test_a_tensor_cannot_reach_outside_its_storage(tmp_path, layout):
    with pytest.raises(InputError, match="not a whole file of tensors"):
        read_array(write_old_format(tmp_path / "outside.pth", *layout))


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, lambda rows: np.array(rows, ">i4"), torch.tensor])
def test_one_array(saved, form):
    assert read_array(saved(form([[1, 2, 3], [200, 5, 6]]))).tolist() == [[1, 2, 3], [200, 5, 6]]


@pytest.mark.parametrize("protocol", [2, 4])
def test_an_array_that_was_pickled_without_torch(tmp_path, protocol):
    (tmp_path / "list.pytorch").write_bytes(pickle.dumps(np.array([[1, 2, 3]]), protocol))
    assert read_array(tmp_path / "list.pytorch").tolist() == [[1, 2, 3]]


def test_the_fields_zero_shot_list_is_read_without_torch(real_data):
    script = "import sys, pathlib, sgg.io.torch_files as files; rows = files.read_array(pathlib.Path(sys.argv[1]))\n"
    script += "print(rows.shape, rows.min(axis=0), rows.max(axis=0), 'torch' in sys.modules)"
    line = [sys.executable, "-c", script, real_data / "vg150-vocabulary" / "zeroshot_triplet.pytorch"]
    assert subprocess.check_output(line, text=True) == "(5971, 3) [1 1 1] [150 150  50] False\n"


@pytest.mark.parametrize("read", [read_state_dict, read_array])
def test_pickled_code_is_never_run(saved, tmp_path, read):
    payload = Call(os.mkdir, (str(tmp_path / "ran"),))
    for value in (payload, {"model": {"a": torch.ones(1)}, "b": payload}, np.array([payload]), torch.nn.ReLU()):
        with pytest.raises(InputError, match="pickled code is never run"):
            read(saved(value))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("place", range(5))
def test_none_of_the_old_formats_five_pickles_runs_code(tmp_path, place):
    parts = [torch_files.OLD_FORMAT_MAGIC, 1001, {}, {}, []]
    parts[place] = Call(os.mkdir, (str(tmp_path / "ran"),))
    (tmp_path / "old.pth").write_bytes(b"".join(map(pickle.dumps, parts)))
    with pytest.raises(InputError, match="pickled code is never run"):
        read_state_dict(tmp_path / "old.pth")
    assert not (tmp_path / "ran").exists()


def test_even_the_accepted_names_are_not_called(saved):
    read_state_dict(saved({"model": {"a": torch.ones(1)}, "log": Call(logging.getLogger, ("made by a file",))}))
    assert "made by a file" not in logging.root.manager.loggerDict


def test_other_content_and_damage_are_named(saved, tmp_path):
    for read, value, message in [
        (read_array, {"a": torch.ones(1)}, "should hold one tensor"),
        (read_array, np.array([None]), "does not hold numbers"),
        (read_state_dict, {"epoch": 3}, "holds no model's weights"),
    ]:
        with pytest.raises(InputError, match=message):
            read(saved(value))
    path = saved({"a": torch.ones(500)})
    whole = path.read_bytes()
    zipfile.ZipFile(other := io.BytesIO(), "w").close()
    for content in (b"", whole[:10], whole[:200], whole[:-30], b"<html>Quota exceeded</html>", other.getvalue()):
        path.write_bytes(content)
        with pytest.raises(InputError, match="cut short"):
            read_state_dict(path)
    with pytest.raises(InputError, match="No such file"):
        read_array(tmp_path / "absent.pth")
