"""Starting or joining a Ray cluster, and how many trials it holds."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator import privacy
from orchestrator.agenda import Agenda
from orchestrator.structure import Resources
from orchestrator.worker import Job
from sgg.errors import InputError

OBJECT_STORE_BYTES = 100 * 2**20  # trials share nothing through it
TUNE = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints a banner even when told to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # resuming goes by the trials' files, never by Tune's snapshots
}


@dataclass(frozen=True)
class Cluster:
    cpus: int  # this and the next for each trial
    gpus: float
    slots: int
    home: Path | None  # the user's, if Ray's daemons have another

    def run(self, agenda: Agenda, finish: Callable[[Job], None]) -> None:
        from orchestrator.tuning import tune_agenda

        tune_agenda(agenda, finish, cpus=self.cpus, gpus=self.gpus, slots=self.slots, home=self.home)


@contextmanager
def connect(resources: Resources, address: str | None) -> Iterator[Cluster]:
    """Join the cluster at `address`, or start one that is confined to this machine."""
    local = address in (None, "local")
    with ExitStack() as stack:
        stack.enter_context(privacy.environment(**privacy.RAY, **TUNE, **(privacy.LOCAL_RAY if local else {})))
        import ray

        quiet = {"logging_level": logging.CRITICAL, "log_to_driver": False}
        home = stack.enter_context(privacy.ray_home()) if local else {}
        stack.callback(ray.shutdown)
        if local:
            with privacy.environment(**home):
                ray.init("local", include_dashboard=False, object_store_memory=OBJECT_STORE_BYTES, **quiet)
        else:
            try:
                ray.init(address, **quiet)
            except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
                raise InputError(f"--address {address}: cannot join that Ray cluster. {error}") from error
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        yield fit(resources, nodes, Path.home() if local else None)


def fit(resources: Resources, nodes: list[dict[str, float]], home: Path | None = None) -> Cluster:
    """How many trials the nodes hold at once. A trial that fits on none would wait for ever, so it is refused."""
    most = {kind: max(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU")}
    gpus = min(1, most["GPU"]) if resources.gpus is None else resources.gpus
    slots = 0
    for node in nodes:
        by_cpu = node.get("CPU", 0) // resources.cpus
        slots += int(min(by_cpu, node.get("GPU", 0) * int(1 / gpus)) if gpus else by_cpu)
    if not slots:
        raise InputError(
            f"resources.cpus is {resources.cpus} and resources.gpus is {gpus:g}, which fits on no node: "
            f"the most that one has is {most['CPU']:g} CPUs and {most['GPU']:g} GPUs."
        )
    return Cluster(resources.cpus, gpus, min(slots, resources.max_concurrent or slots), home)
