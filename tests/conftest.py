import os
from pathlib import Path

import pytest

from orchestrator import privacy

os.environ.update(privacy.MLFLOW | privacy.RAY)  # before any test imports either
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ["OMP_WAIT_POLICY"] = "passive"  # tests share the cores, which idle threads would hold
# Some mirrors ask for an endless wait, but the hub's HTTP client overflows on one of more than 24 days.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 86_400))


SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["SGG_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def lacking(what):
    (pytest.fail if os.environ.get("SGG_REQUIRE_SHARED") else pytest.skip)(f"needs {what}")


@pytest.fixture
def real_data():
    return SHARED / "data" if (SHARED / "data" / "gqa200-mini").is_dir() else lacking("the real data in ../shared/data")


@pytest.fixture
def golden_data():
    folder = SHARED / "golden" / "data"
    return folder if folder.is_dir() else lacking("the miniature datasets in ../shared/golden/data")


@pytest.fixture
def hub():
    from huggingface_hub import hf_hub_download

    try:
        for model in ("timm/resnet18.a1_in1k", "facebook/detr-resnet-50"):
            hf_hub_download(model, "model.safetensors")
    except Exception as error:
        lacking(f"models from huggingface.co ({type(error).__name__})")
