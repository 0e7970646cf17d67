"""Loading ahead of the device."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


class Prefetcher[T]:
    """Gives `load(n)`, while so many threads load the numbers after it, short of `end`."""

    def __init__(self, load: Callable[[int], T], end: int, threads: int) -> None:
        self._load, self._end, self._threads = load, end, threads
        self._pool = ThreadPoolExecutor(max(1, threads))
        self._coming: dict[int, Future[T]] = {}

    def __getitem__(self, number: int) -> T:
        earlier = self._coming
        later = range(number + 1, min(number + 1 + self._threads, self._end))
        self._coming = {each: earlier.get(each) or self._pool.submit(self._load, each) for each in later}
        return earlier[number].result() if number in earlier else self._load(number)
