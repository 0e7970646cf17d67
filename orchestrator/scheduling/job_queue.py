"""Jobs that have yet to start, in order. No operation goes through all of them, so a long sweep stays cheap."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from orchestrator.planning.config import Resources
from orchestrator.scheduling.jobs import Job


class _Entry(NamedTuple):
    order: tuple[int, float, int]
    job: Job
    needs: Sequence[str]
    holds: str | None


class JobQueue:
    """Lower tiers go first, and within a tier the longest job. A job waits while its claim or a need is held."""

    def __init__(self) -> None:
        self.waiting = 0
        self._heaps: dict[Resources, list[_Entry]] = defaultdict(list)
        self._parked: dict[str, list[_Entry]] = defaultdict(list)  # by what they wait for
        self._held: Counter[str] = Counter()
        self._started: dict[str, _Entry] = {}  # by claim
        self._numbers = count()

    @property
    def running(self) -> dict[str, Job]:
        """The running jobs, by their claim."""
        return {
            claim: entry.job for claim, entry in list(self._started.items())
        }  # a copy: the display's thread asks too

    def add(self, job: Job, tier: int, *, needs: Sequence[str] = (), holds: str | None = None) -> None:
        """Queue a job. Until it ends, it holds up those that need what it `holds`."""
        self._enter(_Entry((tier, -job.length, next(self._numbers)), job, needs, holds))

    def next_up(self) -> list[Job]:
        """For each kind of resources, the first job that could start. The most urgent comes first."""
        for heap in self._heaps.values():
            while heap and (hold := next(filter(self._held.get, (heap[0].job.claim, *heap[0].needs)), None)):
                self._parked[hold].append(heapq.heappop(heap))
        return [entry.job for entry in sorted(heap[0] for heap in self._heaps.values() if heap)]

    def start(self, job: Job) -> None:
        """Mark as running a job that `next_up` has just given."""
        self._started[job.claim] = heapq.heappop(self._heaps[job.resources])
        self._held[job.claim] += 1
        self.waiting -= 1

    def end(self, job: Job, *, again: bool = False) -> None:
        """Mark a job as ended. With `again`, it gets its old place back."""
        ended = self._started.pop(job.claim)
        if again:
            self._enter(ended)
        for hold in filter(None, (job.claim, ended.holds)):
            self._held[hold] -= 1
            for entry in () if self._held[hold] else self._parked.pop(hold, ()):
                self._push(entry)

    def _enter(self, entry: _Entry) -> None:
        self._push(entry)
        self._held.update(filter(None, [entry.holds]))
        self.waiting += 1

    def _push(self, entry: _Entry) -> None:
        heapq.heappush(self._heaps[entry.job.resources], entry)
