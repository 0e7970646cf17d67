"""Carrying out a plan: check, lock the folder, run what is left, and keep MLflow in step."""

import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Protocol

from filelock import FileLock, Timeout

from orchestrator.agenda import Agenda
from orchestrator.cluster import connect
from orchestrator.plan import Plan
from orchestrator.preflight import preflight
from orchestrator.progress import Progress
from orchestrator.structure import Resources
from orchestrator.tracking import mirroring
from orchestrator.worker import Job, attempt
from sgg.errors import InputError, some


class Executor(Protocol):
    def run(self, agenda: Agenda, finish: Callable[[Job], None]) -> None:
        """Take jobs until the agenda is finished, and hand each back through `finish`."""


class InProcess:
    """One trial after another, without Ray."""

    def __init__(self, resources: Resources) -> None:
        import torch

        if resources.gpus and not torch.cuda.is_available():
            raise InputError(f"resources.gpus is {resources.gpus:g}, but torch finds no GPU. Set it to 0.")
        self.gpu, self.threads = resources.gpus != 0 and torch.cuda.is_available(), resources.cpus

    def run(self, agenda: Agenda, finish: Callable[[Job], None]) -> None:
        while job := agenda.take():
            attempt(job, agenda.out, gpu=self.gpu, threads=self.threads)
            finish(job)


def run_on_ray(plan: Plan, out: Path, address: str | None = None) -> Agenda:
    return _drive(plan, out, lambda: connect(plan.resources, address))


def run_in_process(plan: Plan, out: Path) -> Agenda:
    return _drive(plan, out, lambda: nullcontext(InProcess(plan.resources)))


def _drive(plan: Plan, out: Path, start_executor: Callable[[], AbstractContextManager[Executor]]) -> Agenda:
    if missing := plan.missing():
        raise InputError("\n  ".join(["These files are missing:", *missing]))
    out = out.expanduser().resolve()
    if not Agenda(plan, out).finished:
        for notice in (*plan.notices(), *preflight(plan)):
            print(notice, file=sys.stderr)
    with _sole_driver(out), ExitStack() as outer, ExitStack() as inner:
        agenda = Agenda(plan, out)
        executor = None if agenda.finished else inner.enter_context(start_executor())
        if set_aside := agenda.start():
            print(
                f"Now left out of the report, as the experiment no longer asks for them: {some(set_aside)}. "
                "Their files stay, and the command that made them lists them again.",
                file=sys.stderr,
            )
        outer.enter_context(mirroring(out, plan.name))  # outlasts the executor, to record how its trials ended
        if executor:
            with Progress(agenda) as progress:
                executor.run(agenda, progress.finish)
    return agenda


@contextmanager
def _sole_driver(out: Path) -> Iterator[None]:
    lock, holder = FileLock(out / ".driver.lock"), out / ".driver"
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        name = holder.read_text() if holder.exists() else "another process"
        raise InputError(f"{out} is in use by {name}. Wait for it, or give another --out.") from None
    except OSError as error:
        raise InputError(f"--out {out} cannot be used as a folder: {error.strerror}.") from error
    try:
        holder.write_text(f"process {os.getpid()} on {socket.gethostname()}")
        yield
    finally:
        lock.release()
