"""Attach: store values that the user has for the pool's rows, as columns."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise import graph
from tailwise.columns import uids, user
from tailwise.columns.stored import Mask, mask
from tailwise.columns.view import View, scan
from tailwise.errors import TailwiseError
from tailwise.filters.naming import Naming
from tailwise.graph import BLANK, Ints, Step
from tailwise.mapped import scratch
from tailwise.steps.user_columns import stored_part
from tailwise.store.files import write_part
from tailwise.store.manifest import Column, Part
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer


class Joined(NamedTuple):
    """For each pool row its line in the user's table, or -1; and the lines that match no row."""

    lines: Ints
    is_unmatched: Mask


class AttachedColumn(Step):
    """Replaces the column whole. It only stages it, so that several arrive in one commit."""

    reads, always_runs = ("samples",), True

    def __init__(self, name: str, values: pa.Array, lines: Ints) -> None:
        self.name, self.writes = user.PREFIX + name, {user.PREFIX + name: BLANK}
        self._values, self._lines = values, lines

    def can_continue(self, pool: Snapshot) -> bool:
        return False

    def update(self, writer: Writer) -> None:
        parts = []
        for view in scan(writer.now):
            lines = self._lines[view.selection]
            values = self._values.take(pa.array(lines, mask=(lines < 0) | view.withdrawn))
            parts.append(Part(*write_part(writer.root, self.name, stored_part(values))))
        writer.stage_columns({self.name: Column(parts=tuple(parts))})


def attach(writer: Writer, columns: dict[str, pa.Array], lines: Ints) -> None:
    graph.run(writer, *(AttachedColumn(name, own, lines) for name, own in columns.items()))
    writer.commit({})


def join(naming: Naming, columns: dict[str, pa.Array]) -> Joined:
    """A name that stands for several samples, or has several values, is refused."""
    pool, theirs = naming.pool, naming.theirs
    lines, holders = scratch(pool.rows, np.int64), np.zeros(len(theirs), np.int64)
    for span, ours in naming.ours():
        found = np.asarray(pc.index_in(ours, theirs, skip_nulls=True).fill_null(-1))
        if naming.name != "row":  # a sample that has changed has a new row, with the same key
            found = np.where(View(pool, span).retired, -1, found)
        lines[span] = found
        holders += np.bincount(found[found >= 0], minlength=len(theirs))
    is_shared = holders > 1
    if naming.name == "uid" and is_shared.any():  # rows with one hexadecimal uid are one sample
        is_shared &= ~mask(uids.are_digits(theirs))
    for line in np.flatnonzero(is_shared)[:1]:
        raise TailwiseError(
            f"The {naming.name} {naming.entries[line].as_py()!r} belongs to {holders[line]:,} "
            "samples of the pool. Give the table a column source beside key, or join it by uid or "
            "row. Nothing was attached."
        )
    if np.count_nonzero(holders) == len(theirs):
        return Joined(lines, holders == 0)
    firsts = np.asarray(pc.index_in(theirs, theirs))
    _require_one_value(naming, columns, firsts, holders[firsts] > 0)
    return Joined(lines, holders[firsts] == 0)


def _require_one_value(
    naming: Naming, columns: dict[str, pa.Array], firsts: Ints, is_matched: Mask
) -> None:
    repeats = np.flatnonzero(is_matched & (firsts != np.arange(len(firsts))))
    for name, values in columns.items():
        if values.take(repeats) != values.take(firsts[repeats]):
            line = next(line for line in repeats if values[line] != values[firsts[line]])
            raise TailwiseError(
                f"The table has the {naming.name} {naming.entries[line].as_py()!r} more than once, "
                f"with different values of {name}. Keep one line for each sample, give it a "
                "column source beside key, or join it by row. Nothing was attached.",
            )
