import os
from pathlib import Path

import pytest

from orchestrator import privacy
from tests.helpers import SHARED

os.environ.update(privacy.MLFLOW)  # before any test imports MLflow
os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["SGG_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def real_data() -> Path:
    if not (SHARED / "data" / "gqa200-mini").is_dir():
        absent = pytest.fail if os.environ.get("SGG_REQUIRE_SHARED") else pytest.skip
        absent("the real annotations in ../shared/data are not here")
    return SHARED / "data"
