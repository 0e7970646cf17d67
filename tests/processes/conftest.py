import pytest

from tests.processes.pause import Pause


@pytest.fixture
def pause(tmp_path):
    """One that has begun, for an experiment in `tmp_path`."""
    pause = Pause(tmp_path)
    pause.begin()
    yield pause
    pause.end()
