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
from orchestrator.display import Progress
from orchestrator.planning.plan import Plan
from orchestrator.planning.preflight import preflight
from orchestrator.report.folder import write_report
from orchestrator.scheduling.jobs import attempt, prepare_process
from orchestrator.scheduling.manifest import Manifest, driver_lock
from orchestrator.scheduling.model_names import name_models
from orchestrator.scheduling.scheduler import Agenda
from orchestrator.tracking.writer import Mirroring
from sgg.errors import InputError, Terminated, disk_is_full, some


class Executor(Protocol):
    def run(self, progress: Progress) -> None:
        """Take jobs until the agenda is finished, and hand each back through `progress`."""


class InProcess:
    """One trial after another, without Ray. One worker takes the whole batch."""

    def __init__(self, agenda: Agenda) -> None:
        from sgg.runtime.gpus import has_gpu, require_gpu

        asked = {draft.resources.gpus for draft in agenda.unfinished()}
        self.agenda, self.gpu = agenda, any(asked) or (None in asked and has_gpu())
        prepare_process(gpu=self.gpu)
        if self.gpu:
            require_gpu()

    def run(self, progress: Progress) -> None:
        while job := self.agenda.take():
            progress.finish(job, attempt(job, self.agenda.out, gpu=self.gpu and job.resources.gpus != 0))


def run_on_ray(plan: Plan, out: Path, address: str | None = None) -> Agenda:
    @contextmanager
    def on_ray(agenda: Agenda) -> Iterator[Executor]:
        with connect(address, dashboard=agenda.has_teams) as home:  # Train needs it to free a lost team's resources
            from orchestrator.cluster.executor import OnRay

            yield OnRay(agenda, home)

    return _drive(plan, out, on_ray, takes_names=True)


def run_in_process(plan: Plan, out: Path) -> Agenda:
    return _drive(plan, out, lambda agenda: nullcontext(InProcess(agenda)), takes_names=False)


def _drive(
    plan: Plan, out: Path, start_executor: Callable[[Agenda], AbstractContextManager[Executor]], *, takes_names: bool
) -> Agenda:
    """With `takes_names`, its models replace earlier ones under models/. A lone trial is only a try, so it does not."""
    if missing := plan.missing():
        raise InputError("\n  ".join(["These files are missing:", *missing]))
    out = out.expanduser().resolve()
    if in_ray_job() and "working_dir_files" in out.parts:
        raise InputError("Ray deletes a job's working directory. Give --out an absolute path on shared storage.")
    if not Agenda(plan, out).finished:
        for notice in (*plan.notices(), *preflight(plan)):
            print(notice, file=sys.stderr)
    with _hearing_sigterm(), _sole_driver(out), ExitStack() as outer, ExitStack() as inner:
        agenda = Agenda(plan, out)
        mirroring = outer.enter_context(closing(Mirroring(out, plan.name)))  # outlasts the trials, to record their end
        executor = None if agenda.finished else inner.enter_context(start_executor(agenda))
        if set_aside := agenda.start():
            print(
                f"Now left out of the report, as the experiment no longer asks for them: {some(set_aside)}. "
                "Their files stay, and the command that made them lists them again.",
                file=sys.stderr,
            )
        mirroring.begin()
        try:
            if executor:
                with Progress(agenda) as progress:
                    executor.run(progress)
        finally:
            manifest = Manifest.open(out, plan.name)
            for notice in name_models(manifest, out, take_over=takes_names):
                print(notice, file=sys.stderr)
        with suppress(OSError):  # the command says so, when it tries again to print it
            write_report(manifest, out)
        mirroring.end()
    return agenda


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
