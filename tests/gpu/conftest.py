import pytest

from tests.helpers import tiny_config, write_detector

SMALL = {"data": "toy:20", "train__steps": 2, "vision__image_size": 64, "vision__max_detections": 8}
TIMM = {"vision__backbone": "test_resnet", "vision__pretrained": False}


@pytest.fixture(scope="package")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="package")
def config(tmp_path_factory):
    detector = write_detector(tmp_path_factory.mktemp("detector") / "model_final.pth", 16)
    kinds = {
        "none": {},
        "cached": {"mode": "sgcls", "features": "cached", **TIMM},
        "live": {"mode": "sgdet", "features": "live", "vision__detector": detector},
    }
    return lambda features="none", **changes: tiny_config(**SMALL | kinds[features] | changes)
