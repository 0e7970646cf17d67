"""What a cluster's nodes hold. Tune does not see the workers of a nested trainer, so admission is decided here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.planning.config import Resources
from orchestrator.scheduling.jobs import Job
from sgg.errors import InputError


class ResourceRequest(NamedTuple):
    """Resources with the default filled in. CPUs and GPUs are for each worker."""

    cpus: int
    gpus: float
    workers: int


@dataclass
class Capacity:
    nodes: Sequence[Mapping[str, float]]  # the resources of those that are alive
    max_concurrent: int | None = None

    def __post_init__(self) -> None:
        self._default_gpus = min(1, self._most("GPU"))  # fixed, so that no trial moves to a CPU when a node is lost

    def request(self, resources: Resources) -> ResourceRequest:
        gpus = self._default_gpus if resources.gpus is None else resources.gpus
        return ResourceRequest(resources.cpus, gpus, resources.workers)

    def slots(self, request: ResourceRequest) -> int:
        """How many such trials run at once."""
        workers = 0
        for node in self.nodes:
            by_cpu = node.get("CPU", 0) // request.cpus
            workers += int(min(by_cpu, node.get("GPU", 0) * int(1 / request.gpus)) if request.gpus else by_cpu)
        return workers // request.workers

    def require(self, resources: Resources, label: object) -> None:
        """A trial that does not fit would wait for ever, so it is refused."""
        request = self.request(resources)
        if not self.slots(request):
            raise InputError(
                f"Trial {label} does not fit: resources.cpus is {request.cpus}, resources.gpus is {request.gpus:g} and "
                f"resources.workers is {request.workers}, but there are {self._total('CPU'):g} CPUs and "
                f"{self._total('GPU'):g} GPUs, and at most {self._most('CPU'):g} and {self._most('GPU'):g} on one node."
                + (" To compute on CPUs, set resources.gpus to 0." if request.gpus and not self._total("GPU") else "")
            )

    def admit(self, candidates: Sequence[Job], running: Collection[Job]) -> Job | None:
        """The first candidate, once there is room for it.

        Later ones get ahead only of a job that waits for one of its own shape to end. Otherwise small jobs would take
        up each gap, and a large one would start last.
        """
        held = list(filter(self.slots, (self.request(job.resources) for job in running)))  # others wait for lost nodes
        if self.max_concurrent and len(held) >= self.max_concurrent:
            return None
        for job in candidates:
            request = self.request(job.resources)
            if held.count(request) < self.slots(request):
                cpus = sum(each.cpus * each.workers for each in (*held, request))
                gpus = sum(each.gpus * each.workers for each in (*held, request))
                return job if cpus <= self._total("CPU") and round(gpus, 4) <= self._total("GPU") else None
        return None if running else next(iter(candidates), None)  # it waits in Ray, where an autoscaler sees it

    def _most(self, kind: str) -> float:
        return max(node.get(kind, 0) for node in self.nodes)

    def _total(self, kind: str) -> float:
        return sum(node.get(kind, 0) for node in self.nodes)
