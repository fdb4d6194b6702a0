"""How a stage's tasks are run: `task(part) -> result`, with the results in the parts' order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeVar

Part = TypeVar("Part")
Result = TypeVar("Result")


class Map(Protocol):
    """An engine. Tasks, parts and results can be pickled, so it may run them on other machines.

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


def prefetch(
    task: Callable[[Part], Result], parts: Iterable[Part], threads: int, ahead: int
) -> Iterator[Result]:
    """Yield results in order, while threads work on at most `ahead` later parts."""
    pool = ThreadPoolExecutor(threads)
    running: deque[Future[Result]] = deque()
    try:
        for part in parts:
            running.append(pool.submit(task, part))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def spans(start: int, stop: int, size: int) -> list[slice]:
    """Cut start..stop at the multiples of `size`, so that a resumed run has the same parts."""
    edges = range(start - start % size, stop, size) if start < stop else range(0)
    return [slice(max(edge, start), min(edge + size, stop)) for edge in edges]
