"""How a step's tasks are run: `task(part) -> result`, with the results in the parts' order."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol, TypeVar

Part = TypeVar("Part")
Result = TypeVar("Result")

MOST_PROCESSES = 16
WORTH_PROCESSES = 3.0  # seconds of work left


class Map(Protocol):
    """Tasks, parts and results can be pickled, so it may run them on other machines.

    `threads` is how many tasks may usefully run side by side in one process.
    """

    def __call__(
        self, task: Callable[[Part], Result], parts: Iterable[Part], *, threads: int = 1
    ) -> Iterator[Result]: ...


def local_map(
    task: Callable[[Part], Result], parts: Iterable[Part], *, threads: int = 1
) -> Iterator[Result]:
    """Run the tasks in this process."""
    return map(task, parts) if threads == 1 else prefetch(task, parts, threads, ahead=threads)


def process_map(
    task: Callable[[Part], Result], parts: Iterable[Part], *, threads: int = 1
) -> Iterator[Result]:
    """For tasks that are mostly Python: they move to other processes once they prove slow.

    loky's processes, unlike multiprocessing's, do not run the user's script again.
    """
    import loky

    left, started = deque(parts), time.monotonic()
    cores, count = min(loky.cpu_count(), MOST_PROCESSES), len(left)
    while left:
        yield task(left.popleft())
        spent = time.monotonic() - started
        to_go = spent / (count - len(left)) * len(left)
        if min(cores, len(left)) > 1 and min(to_go, 20 * spent) > WORTH_PROCESSES:
            pool = loky.ProcessPoolExecutor(cores, timeout=60)  # so a killed run leaves none
            yield from _ahead(pool, task, left, 2 * cores)
            return


@dataclass(frozen=True, kw_only=True)
class Engine:
    """`processes` is for tasks that are mostly Python, and `threads` for those that are not.

    The workers of `gpus` have a GPU each. `device` is for what the driver computes itself.
    """

    processes: Map = process_map
    threads: Map = local_map
    gpus: Map | None = None
    device: str | None = None


def core_count() -> int:
    """A Ray worker's share of the cores, or else all that this process may use."""
    import loky

    return int(os.environ.get("OMP_NUM_THREADS") or min(loky.cpu_count(), MOST_PROCESSES))


def prefetch(
    task: Callable[[Part], Result], parts: Iterable[Part], threads: int, ahead: int
) -> Iterator[Result]:
    """Yield results in order, while threads work on at most `ahead` later parts."""
    return _ahead(ThreadPoolExecutor(threads), task, parts, ahead)


def _ahead(
    pool: Executor, task: Callable[[Part], Result], parts: Iterable[Part], ahead: int
) -> Iterator[Result]:
    running: deque[Future[Result]] = deque()
    try:
        for part in parts:
            running.append(pool.submit(task, part))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()
        pool.shutdown()


def spans(start: int, stop: int, size: int) -> list[slice]:
    """Cut start..stop at the multiples of `size`, so that a resumed run has the same parts."""
    edges = range(start - start % size, stop, size) if start < stop else range(0)
    return [slice(max(edge, start), min(edge + size, stop)) for edge in edges]
