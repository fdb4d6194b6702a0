"""What every format is given, and what it gives back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwise.columns.stored import Mask, Values
from tailwise.columns.view import View
from tailwise.feed.captions import completed
from tailwise.mapped import scratch
from tailwise.plans.epoch import Draws
from tailwise.store.snapshot import Snapshot
from tailwise.tasks import Map, local_map, spans
from tailwise.versions.saved_plan import SavedPlan

CHUNK, PROBE = 2**16, 2**12


class Output(NamedTuple):
    """`write(path, advance)` makes the file or folder, and reports each stretch of `samples`."""

    samples: int
    estimated_bytes: float
    write: Callable[[Any, Callable[[int], None]], None]


@dataclass(frozen=True)
class Request:
    """`asked` is the epochs that the user named, if any."""

    plan: SavedPlan
    asked: list[int] | None
    shard_size: int
    run: Map = local_map

    @cached_property
    def pool(self) -> Snapshot:
        """As it is now. Captions and labels come from the plan's own `pinned`."""
        return self.plan.pool

    @property
    def epochs(self) -> list[int]:
        return self.asked or [0]

    @property
    def draws(self) -> int:
        lengths = self.plan.epoch_lengths
        return sum(lengths[epoch % len(lengths)] for epoch in self.epochs)

    @cached_property
    def drawable(self) -> Mask:
        return self.plan.drawable()

    def views(self, picked: NDArray[Any]) -> Iterator[View]:
        """Of the rows at which this is not 0, some at a time."""
        for span in spans(0, len(picked), CHUNK):
            if len(rows := span.start + np.flatnonzero(picked[span])):
                yield View(self.plan.pinned, rows)

    @cached_property
    def probe(self) -> View:
        """Some of the first draws, to estimate sizes from."""
        return View(self.plan.pinned, self.plan.epoch(self.epochs[0])[:PROBE])

    def drawn(self, epoch: int, size: int = CHUNK) -> Iterator[Draws]:
        """An epoch in order, `size` samples at a time."""
        order = self.plan.epoch(epoch)
        return (order.draws(np.arange(s.start, s.stop)) for s in spans(0, len(order), size))

    def counts(self) -> NDArray[np.int64]:
        """How often each row is drawn in all the epochs."""
        counts = scratch(self.plan.pool_rows, np.int64)
        for order in map(self.plan.epoch, self.epochs):
            for span in spans(0, len(order), CHUNK):
                np.add.at(counts, order[span], 1)
        return counts


def captioned(plan: SavedPlan, draws: Draws) -> tuple[View, Values]:
    """With the captions that a Loader gives."""
    view = View(plan.pinned, draws.rows)
    return view, completed(view, view.caption_in_turn(draws.turns))


def mean_bytes(*columns: Values | pa.Table) -> float:
    return float(sum(column.nbytes / len(column) for column in columns))
