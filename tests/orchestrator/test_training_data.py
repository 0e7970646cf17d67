"""Samplers, relabellers and their teachers."""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import sgg as api
from orchestrator.planning.plan import Plan
from orchestrator.planning.spec import load_spec
from orchestrator.scheduling.jobs import attempt
from orchestrator.scheduling.scheduler import Scheduler
from sgg.inference.predict import predict
from sgg.io.tensor_files import load_tensors
from sgg.runtime.device import Hardware
from sgg.training.learner import Learner
from sgg.training.loader import TrainLoader
from sgg.training.loop import Trainer
from sgg.training.relabelling import ModelTeacher
from sgg.training.run import run_trial
from sgg.trial.data import TrialData
from sgg.trial.keys import Trial
from tests.commands import run_here, sgg, sgg_json
from tests.helpers import TINY, examples, tiny_config, write_experiment
from tests.orchestrator.test_input import SEEING

CPU = Hardware(torch.device("cpu"))
SOURCE = examples("extending.md", "python")[2]
SHARPEN = {"relabel": "my_data:Sharpen", "teacher": "baseline"}


def experiment(folder, source=SOURCE, method=SHARPEN, matrix=(), **entries):
    (folder / "my_data.py").write_text(source)
    matrix = {"backbone": "transformer", "method": "own", **dict(matrix)}
    return write_experiment(folder, matrix=matrix, methods={"own": method, **entries.pop("methods", {})}, **entries)


def test_the_manuals_example_runs_and_its_teacher_is_the_baseline(tmp_path):
    (tmp_path / "my_data.py").write_text(SOURCE)
    (tmp_path / "data.yaml").write_text(examples("extending.md", "yaml")[2])
    small = [f"{key}={json.dumps(TINY[key])}" for key in ("model", "train")]
    rows = run_here(tmp_path / "data.yaml", tmp_path / "out", *small, "datasets=toy:60", "evaluation.predictions=true")
    assert [row["error"] for row in rows.values()] == [None] * 3
    assert len(list(tmp_path.glob("out/trials/*"))) == 3
    baseline, sharpen = (Path(rows[name, 0]["model"]) for name in ("baseline", "sharpen"))
    assert json.loads((sharpen / "config.json").read_text())["identity"]["teacher"] == baseline.name

    before, after = (load_tensors(each / "statistics.safetensors")[0]["predicates"] for each in (baseline, sharpen))
    commonest = 1 + before[1:].argmax()
    assert (after[commonest], after.sum()) == (before[commonest] - before[commonest] // 2, before.sum())
    unseen = [
        load_tensors(next(each.glob(f"{rows[name, 0]['key']}/ranks*")))[0]["test/zero_shot"]
        for name, each in [("baseline", baseline), ("sharpen", sharpen)]
    ]
    assert torch.equal(*unseen)
    (tmp_path / "my_data.py").unlink()
    scores, predictions = rows["sharpen", 0]["test"], next(sharpen.glob("*/predictions.jsonl"))
    assert sgg_json("evaluate", sharpen, "toy:60") == scores
    assert sgg_json("score", "toy:60", predictions, "--mode", "predcls", "--model", sharpen) == scores
    report = [
        line.split()[2:4] for line in sgg("report", tmp_path / "out").stdout.splitlines() if "single seed" in line
    ]
    assert report == [["repeat", "baseline"], ["sharpen", "baseline"]]


def test_students_wait_for_one_teacher_which_never_reads_the_test_split(tmp_path):
    path = experiment(tmp_path, matrix={"mode": ["predcls", "sgcls", "sgdet"]}, **SEEING)
    scheduler, waves = Scheduler(Plan(load_spec(path)), tmp_path / "out"), []
    scheduler.start()
    while jobs := list(iter(scheduler.take, None)):
        waves.append([job for job in jobs if isinstance(job.task, Trial)])
        for job in jobs:
            scheduler.finish(job, attempt(job, scheduler.out, gpu=False))
    [teacher], students = filter(None, waves)
    assert not teacher.task.config.evaluation.test
    assert [job.task.teacher for job in students] == [teacher.task] * 3
    assert [row["status"] for row in sgg_json("report", scheduler.out)] == ["done"] * 3


def test_a_change_to_the_teacher_changes_the_students_key(tmp_path):
    path = experiment(tmp_path)
    changes = [], ["--set=methods.baseline.train.lr=0.5"], ["--set=methods.baseline.train.log_every=1"]
    first, other_rate, other_log = (sgg_json("plan", path, *each)["trials"][0]["key"] for each in changes)
    assert first == other_log != other_rate


def test_the_api_trains_the_teacher_too_and_a_student_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole, losses = run_here(experiment(tmp_path), tmp_path / "whole")["own", 0], Learner.losses
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        stop = lambda self, batch: sys.exit() if self.config.teacher and batch.step > 6 else losses(self, batch)  # noqa: E731
        patch.setattr(Learner, "losses", stop)
        api.train("toy:60", tmp_path / "out", settings=TINY | SHARPEN)
    monkeypatch.delattr(ModelTeacher, "__call__")
    resumed = api.train("toy:60", tmp_path / "out", settings=TINY | SHARPEN)
    assert (resumed.model.name, resumed.test) == (whole["run_key"], whole["test"])


@pytest.mark.parametrize("features", ["none", "cached", "live"])
def test_a_teacher_gives_its_models_logits_for_pairs_in_any_order(tmp_path, features):
    vision = {"vision__backbone": "test_resnet", "vision__pretrained": False, "vision__image_size": 64}
    config = tiny_config(data="toy:120", features=features, train__steps=2, **(vision if features != "none" else {}))
    run_trial(trial := Trial.of(config), tmp_path)
    teacher = ModelTeacher(config, tmp_path / "trials" / trial.run_key, tmp_path, CPU)
    scenes, pairs, expected = teacher._source.scenes, [], []
    for found in predict(teacher._model, teacher._source, CPU):
        rows = np.concatenate([np.arange(*scenes.box_offsets[image : image + 2]) for image in found.images])
        pairs, expected = [*pairs, *rows[found.pairs]], [*expected, *found.probabilities]
    chosen = np.random.default_rng(0).permutation(len(pairs))[:900]
    logits = torch.from_numpy(teacher(np.array(pairs)[chosen]))
    torch.testing.assert_close(logits.softmax(1), torch.from_numpy(np.array(expected)[chosen]), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("pairs", "in an array [R, 3]"),
        ("np.column_stack([pairs, predicates - 1])", "predicates from 1 to 10"),
        ("np.column_stack([pairs[:, 0], pairs[::-1, 1], predicates])", "pairs of boxes of one image"),
    ],
)
def test_impossible_relations_fail_with_the_cause(tmp_path, new, message):
    path = experiment(tmp_path, SOURCE.replace("np.column_stack([pairs, predicates])", new))
    assert message in run_here(path, tmp_path / "out")["own", 0]["error"]


def test_a_teacher_that_diverges_fails_its_student(tmp_path):
    path = experiment(tmp_path, methods={"baseline": {"train.lr": 1e30}})
    assert "Its teacher diverged" in run_here(path, tmp_path / "out")["own", 0]["error"]


@pytest.mark.parametrize(
    ("method", "entries", "message"),
    [
        ({"teacher": "baseline"}, {}, "teacher has no effect"),
        (SHARPEN | {"teacher": "basline"}, {}, "Did you mean 'baseline'"),
        (SHARPEN | {"validation_images": 8}, {}, "same data and validation_images"),
        (SHARPEN | {"teacher": "own"}, {}, "has a teacher of its own"),
        (
            SHARPEN,
            {"search": {"s": {"when": {}, "trials": 3, "space": {"train.lr": {"low": 0.1, "high": 1}}}}},
            "tunes",
        ),
    ],
)
def test_impossible_teachers_are_refused(tmp_path, method, entries, message):
    result = sgg("plan", experiment(tmp_path, method=method, **entries))
    assert result.exit_code == 2
    assert message in result.stderr


class Chosen(api.Sampler):
    def repeats(self, scenes):
        return np.array([3, 1] + [0] * (len(scenes) - 2))

    def keep(self, scenes, draws):
        return scenes.relations[:, 2] != 1


@pytest.mark.parametrize("mode", ["predcls", "sgdet"])
def test_a_sampler_decides_an_epochs_images_and_a_steps_relations(tmp_path, mode):
    config = tiny_config(mode=mode, features="cached", **{f"vision__{k}": v for k, v in SEEING["vision"].items()})
    source = Trainer(config, TrialData.load(config), CPU, tmp_path).loader._source
    plain, sampled = (TrainLoader(config, source, CPU, sampler) for sampler in (None, Chosen()))
    for step in (1, 2, 3):  # a batch has four images, so each is an epoch
        batch = sampled[step].inputs
        images = Counter(tuple(boxes.flatten().tolist()) for boxes in batch.boxes.split(batch.counts.tolist()))
        assert sorted(images.values()) == [1, 3]
    with_it, without = ({int(p) for step in range(1, 9) for p in each[step].sample[1]} for each in (sampled, plain))
    assert 1 in without
    assert 1 not in with_it
    assert with_it - {0}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("return repeats", "return repeats / 2", "a whole number"), ("(draws >= self.drop)", "2", "True or False")],
)
def test_a_sampler_that_breaks_its_contract_fails_with_the_cause(tmp_path, old, new, message):
    path = experiment(tmp_path, SOURCE.replace(old, new), {"sampler": "my_data:RepeatRare"})
    assert message in run_here(path, tmp_path / "out")["own", 0]["error"]


def test_a_part_that_changes_its_arguments_changes_nothing_else(tmp_path):
    source = "import sgg\nclass Vandal(sgg.Sampler):\n"
    source += "    def __init__(self, counts): counts.predicates[0] = 0; counts.triplets[:, 2] -= 1\n"
    source += "    def repeats(self, scenes): scenes.relations[:, 2] = 1; return super().repeats(scenes)\n"
    method, matrix = {"sampler": "my_data:Vandal", "decision": "additive"}, {"method": ["own", "additive"]}
    rows = run_here(experiment(tmp_path, source, method, matrix), tmp_path / "out")
    assert rows["own", 0]["test"] == rows["additive", 0]["test"]


def test_a_relabeller_and_a_sampler_that_draw_follow_the_seed(tmp_path):
    source = SOURCE.replace("self.share * len(rows)", "np.random.rand() * len(rows)")
    source = source.replace("return repeats", "return np.random.randint(1, 4, len(scenes))")
    path = experiment(tmp_path, source, SHARPEN | {"sampler": "my_data:RepeatRare"})
    first, second = (run_here(path, tmp_path / name)["own", 0]["test"] for name in ("first", "second"))
    assert first
    assert first == second


def test_relabelling_with_the_same_relations_keeps_vg150s_frequency_bias(golden_data):
    data = TrialData.load(tiny_config(data=f"vg150:{golden_data}/vg150"))
    scenes = data.dataset.train.usable()
    same = data.relabelled(np.column_stack([scenes.relation_boxes, scenes.relations[:, 2]]))
    np.testing.assert_array_equal(same.statistics.frequency_bias, data.statistics.frequency_bias)
    np.testing.assert_equal(vars(same.counts), vars(data.counts))
    np.testing.assert_array_equal(same.statistics.scenes.usable().relations, scenes.relations)
    other = data.relabelled(np.column_stack([scenes.relation_boxes, np.full(len(scenes.relations), 7)]))
    assert other.statistics.frequency_bias[..., 7].sum() > data.statistics.frequency_bias[..., 7].sum()


def test_rerunning_a_student_leaves_its_teacher_unless_that_is_selected_too(tmp_path):
    path, out = experiment(tmp_path, matrix={"method": ["own", "baseline"]}), tmp_path / "out"
    teacher = run_here(path, out)["baseline", 0]["run_key"]
    alone, both = (Scheduler(Plan(load_spec(path), only, rerun=True), out) for only in (["method=own"], []))
    assert alone.take().task.teacher.run_key == teacher
    again = both.take().task
    assert (again.teacher, again.rerun, both.take()) == (None, 1, None)  # and the student waits for it
