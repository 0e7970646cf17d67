"""The live display: a line for each trial that ends and, on a terminal, where the running ones stand."""

import time
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from orchestrator.report.listing import latest
from orchestrator.scheduling.jobs import Job, Outcome
from orchestrator.scheduling.scheduler import Scheduler
from sgg.trial.keys import Trial
from sgg.trial.outputs import TrialFiles

MOST_SHOWN = 8


class ProgressDisplay:
    """It only reads the scheduler, and writes to standard error."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler, self._ended, self._started = scheduler, 0, time.monotonic()
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._live = Live(console=self._console, get_renderable=self._view, refresh_per_second=1, transient=True)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._live.stop()

    def show_end(self, job: Job, outcome: Outcome, fate: str) -> None:
        """`fate` is what `Scheduler.finish` said."""
        if fate == "retried":
            self.note(f"{job.label}: lost its process, and starts again. {outcome.error}")
            return
        self._ended += 1
        for notice in outcome.notices:
            self.note(f"{job.label}: {notice}")
        if outcome.kind == "pruned":
            ending = Text("pruned")
        elif error := outcome.error if outcome.kind == "halted" else self.scheduler.errors.get(job.id):
            ending = Text(f"failed: {error}", "red")
        elif not isinstance(job.task, Trial):
            ending = Text("done")
        else:
            scores = TrialFiles(self.scheduler.out, job.claim, job.task.key).read_result()["val"]
            ending = Text("val " + ", ".join(f"{name} {scores[name]:.1f}" for name in ("R@100", "mR@100", "F@100")))
        self.note(Text.assemble(f"{job.label}: ", ending))

    def note(self, text: str | Text) -> None:
        self._console.print(Text.assemble((f"{self._count()} ", "dim"), text), soft_wrap=True)

    def _count(self) -> str:
        elapsed = timedelta(seconds=round(time.monotonic() - self._started))
        return f"[{self._ended}/{self._ended + self.scheduler.remaining}, {elapsed}]"

    def _latest(self, job: Job) -> str:
        return (
            latest(TrialFiles(self.scheduler.out, job.claim, job.task.key))
            if isinstance(job.task, Trial)
            else "running"
        )

    def _view(self) -> Group:
        running = list(self.scheduler.running.values())
        lines = [Text.assemble(f"{job.label}\n", (f"  {self._latest(job)}", "cyan")) for job in running[:MOST_SHOWN]]
        bar = ProgressBar(self._ended + self.scheduler.remaining, self._ended, width=60)
        return Group(Text(f"\n{self._count()} {len(running)} running", "bold"), *lines, bar)
