"""Carrying out a plan: check, lock the folder, run what is left, and keep MLflow in step."""

import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NoReturn, Protocol

from filelock import Timeout

from orchestrator.cluster.connect import connect, in_ray_job
from orchestrator.display import ProgressDisplay
from orchestrator.planning.plan import Plan
from orchestrator.planning.preflight import preflight
from orchestrator.report.folder import write_report
from orchestrator.scheduling.jobs import attempt, prepare_process
from orchestrator.scheduling.manifest import Manifest, driver_lock
from orchestrator.scheduling.model_names import name_models
from orchestrator.scheduling.scheduler import Scheduler
from orchestrator.tracking.writer import WriterProcess
from sgg.errors import InputError, Terminated, abridged, disk_is_full


class Executor(Protocol):
    def run(self, progress: ProgressDisplay) -> None:
        """Take jobs until the scheduler is finished, hand each back to it, and show its end."""


class InProcessExecutor:
    """One trial after another, without Ray. One worker takes the whole batch."""

    def __init__(self, scheduler: Scheduler) -> None:
        from sgg.runtime.gpus import has_gpu, require_gpu

        asked = {template.resources.gpus for template in scheduler.unfinished()}
        self.scheduler, self.gpu = scheduler, any(asked) or (None in asked and has_gpu())
        prepare_process(gpu=self.gpu)
        if self.gpu:
            require_gpu()

    def run(self, progress: ProgressDisplay) -> None:
        while job := self.scheduler.take():
            outcome = attempt(job, self.scheduler.out, gpu=self.gpu and job.resources.gpus != 0)
            progress.show_end(job, outcome, self.scheduler.finish(job, outcome))


def run_on_ray(plan: Plan, out: Path, address: str | None = None) -> Scheduler:
    @contextmanager
    def on_ray(scheduler: Scheduler) -> Iterator[Executor]:
        # Ray Train needs the dashboard to free lost workers' resources.
        with connect(address, dashboard=scheduler.has_multi_worker_jobs) as home:
            from orchestrator.cluster.executor import RayExecutor

            yield RayExecutor(scheduler, home)

    return _drive(plan, out, on_ray, takes_names=True)


def run_in_process(plan: Plan, out: Path) -> Scheduler:
    return _drive(plan, out, lambda scheduler: nullcontext(InProcessExecutor(scheduler)), takes_names=False)


def _drive(
    plan: Plan, out: Path, start_executor: Callable[[Scheduler], AbstractContextManager[Executor]], *, takes_names: bool
) -> Scheduler:
    """Run what is left of a plan.

    With `takes_names`, its models replace earlier ones under models/. A lone trial is only a try, so it does not.
    """
    if missing := plan.missing():
        raise InputError("\n  ".join(["These files are missing:", *missing]))
    out = out.expanduser().resolve()
    if in_ray_job() and "working_dir_files" in out.parts:
        raise InputError("Ray deletes a job's working directory. Give --out an absolute path on shared storage.")
    if not Scheduler(plan, out).finished:
        for notice in (*plan.notices(), *preflight(plan)):
            print(notice, file=sys.stderr)
    with _hearing_sigterm(), _sole_driver(out), ExitStack() as outer, ExitStack() as inner:
        scheduler = Scheduler(plan, out)
        # The writer outlasts the trials, to record their end.
        mlflow_writer = outer.enter_context(closing(WriterProcess(out, plan.name)))
        executor = None if scheduler.finished else inner.enter_context(start_executor(scheduler))
        if set_aside := scheduler.start():
            print(
                f"Now left out of the report, as the experiment no longer asks for them: {abridged(set_aside)}. "
                "Their files stay, and the command that made them lists them again.",
                file=sys.stderr,
            )
        mlflow_writer.begin()
        try:
            if executor:
                with ProgressDisplay(scheduler) as progress:
                    executor.run(progress)
        finally:
            manifest = Manifest.open(out, plan.name)
            for notice in name_models(manifest, out, take_over=takes_names):
                print(notice, file=sys.stderr)
        with suppress(OSError):  # the command says so, when it tries again to print it
            write_report(manifest, out)
        mlflow_writer.end()
    return scheduler


@contextmanager
def _hearing_sigterm() -> Iterator[None]:
    heard = []

    def terminate(*_: object) -> NoReturn:
        heard.append(True)
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    except KeyboardInterrupt as interrupt:  # Ray turns any kind into the plain one
        raise Terminated if heard else interrupt from None
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _sole_driver(out: Path) -> Iterator[None]:
    lock, holder = driver_lock(out), out / ".driver"
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=1)  # others take it for a moment, to see whether a driver is at work
    except Timeout:
        name = holder.read_text() if holder.exists() else "another process"
        raise InputError(f"{out} is in use by {name}. Wait for it, or give another --out.") from None
    except OSError as error:
        if disk_is_full(error):
            raise
        raise InputError(f"--out {out} cannot be used as a folder: {error.strerror}.") from error
    try:
        holder.write_text(f"process {os.getpid()} on {socket.gethostname()}")
        yield
    finally:
        lock.release()
