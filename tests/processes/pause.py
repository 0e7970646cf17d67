"""Pausing trials in mid-training, so that a test can do something to them at a known step."""

import shutil
import textwrap

from tests.processes.support import wait_for

STEP = 10  # the tiny experiment has written two checkpoints by then, and has one validation to come
MODULE = f"""
    import pathlib, time, uuid
    from sgg.methods.objective import CrossEntropy

    class Pausing(CrossEntropy):
        def __init__(self, counts, folder):
            super().__init__()
            self.folder = pathlib.Path(folder)

        def forward(self, logits, targets, draws, step):
            if step == {STEP} and self.folder.exists():
                (self.folder / uuid.uuid4().hex).touch()
                while self.folder.exists():
                    time.sleep(0.05)
            return super().forward(logits, targets, draws, step)
"""


class Pause:
    """Between `begin` and `end`, trials of the method `pausing` wait at STEP. `folder` is their experiment's."""

    def __init__(self, folder):
        self._folder = folder / "paused"
        (folder / "pausing.py").write_text(textwrap.dedent(MODULE))
        self._method = {"objective": "pausing:Pausing", "objective_options.folder": str(self._folder)}

    def entries(self, backbone="transformer", **axes):
        """For the experiment file."""
        return {"matrix": {"backbone": backbone, "method": "pausing", **axes}, "methods": {"pausing": self._method}}

    def begin(self):
        self._folder.mkdir()

    def wait_for(self, count=1):
        """Until so many workers have come to the pause."""
        wait_for(lambda: len(list(self._folder.iterdir())) >= count)

    def end(self):
        shutil.rmtree(self._folder, ignore_errors=True)
