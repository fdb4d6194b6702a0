"""What a Loader asks of its workers."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from tailwise.feed.cache import PieceCache
from tailwise.plans.epoch import Draws, Epoch
from tailwise.plans.plan import Plan

SAMPLES_AT_ONCE, SAMPLES_AHEAD, SAMPLES_BETWEEN_CLEARINGS = 2**13, 2**12, 2**10


class Job(NamedTuple):
    """In the order `shards`, a job brings its `draws`, and the pieces to copy for later jobs."""

    loader_pass: int
    epoch: int
    positions: range
    draws: Draws | None = None
    upcoming: Sequence[int] = ()


class Jobs:
    """Workers outlive a pass, so each job names its own. `in_flight` jobs are out at a time."""

    def __init__(
        self, plan: Plan, batch_size: int, in_flight: int, cache: PieceCache | None
    ) -> None:
        self._plan, self._size, self._in_flight, self._cache = plan, batch_size, in_flight, cache
        self.loader_pass, self.epoch, self.positions = 0, 0, range(0)

    def __iter__(self) -> Iterator[Job]:
        epoch, positions, size = self.epoch, self.positions, self._size
        starts, loader_pass = range(0, len(positions), size), self.loader_pass
        jobs = (Job(loader_pass, epoch, positions[i : i + size]) for i in starts)
        if not self._cache:
            return jobs
        return self._cached(self._drawn(jobs, self._plan.epoch(epoch)), self._cache)

    def _drawn(self, jobs: Iterator[Job], epoch: Epoch) -> Iterator[tuple[Job, list[int]]]:
        """Each job with its draws, and how long their pieces are needed. Only this process counts
        the epoch's pieces.
        """
        while some := list(islice(jobs, -(-SAMPLES_AT_ONCE // self._size))):
            first, last = some[0].positions, some[-1].positions
            positions = np.arange(first.start, last.stop, first.step)
            arrays = np.stack([*epoch.draws(positions), epoch.windows.needed_until(positions)])
            for job, (*draws, until) in zip(some, np.hsplit(arrays, len(some)), strict=True):
                yield job._replace(draws=Draws(*draws)), until.tolist()

    def _cached(self, drawn: Iterator[tuple[Job, list[int]]], cache: PieceCache) -> Iterator[Job]:
        """The look ahead grows by a job at a time, so that the first batch is not held up."""
        waiting: list[Job] = []
        needed: dict[int, int] = {}  # pieces, until a position
        most = 2 * self._in_flight + -(-SAMPLES_AHEAD // self._size)
        for number in range(len(self.positions) // self._size):
            upcoming = []
            for job, until in islice(drawn, 2 if len(waiting) < most else 1):
                assert job.draws
                for piece, last in zip(
                    cache.pieces_of(job.draws.rows).tolist(), until, strict=True
                ):
                    if piece not in needed:
                        upcoming.append(piece)
                    needed[piece] = max(last, needed.get(piece, 0))
                waiting.append(job)
            job = waiting.pop(0)
            if number % -(-SAMPLES_BETWEEN_CLEARINGS // self._size) == 0:
                done = job.positions.start - self._in_flight * self._size * job.positions.step
                needed = {piece: last for piece, last in needed.items() if last >= done}
                cache.keep_only(needed)
            yield job._replace(upcoming=upcoming)
