"""Gain: how new each accepted row is, and the earlier picture that it may repeat."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tailwise import graph
from tailwise.columns import inputs
from tailwise.columns.gains import KINDS, GainState
from tailwise.columns.rules import Rules
from tailwise.columns.schemas import stored_table
from tailwise.columns.selecting import rows_where
from tailwise.columns.stored import Mask, floats
from tailwise.columns.view import View, scan
from tailwise.errors import require
from tailwise.graph import KEEP, Ints, Step
from tailwise.plans.trend import fit_trend
from tailwise.progress import progress
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import take
from tailwise.store.writer import Writer
from tailwise.vectors.settings import Compute, GainSettings

if TYPE_CHECKING:
    from tailwise.steps.gain_searches import Searches

PART_ROWS, MOST_PART_ROWS = 2**18, 2**22
MOST_ROWS = 2**31
PARTS_IN_POOL = 16  # a large pool takes larger parts, because each one saves the index


class Gain(Step):
    """Keeps the indexes open from one update to the next.

    The saved indexes may fall behind, until `save_indexes`. The next to open them puts in the rows
    that they lack. A withdrawal deletes them, since they may hold copies of vectors.
    """

    name = "gain"
    reads = ("image_vectors", "caption_vectors", "labels", *inputs.ACCEPTED)
    writes = {"gains": KEEP, "arrivals": KEEP, "arrival_order": KEEP}
    settings: GainSettings

    def __init__(self, settings: GainSettings, compute: Compute) -> None:
        self.settings, self._compute = settings, compute
        self._searches: Searches | None = None

    def can_continue(self, pool: Snapshot) -> bool:
        """A row that is gone must not count as a neighbour, or as a duplicate's original."""
        before = pool.settings(self.name, GainSettings)
        if replace(self.settings, duplicates=before.duplicates) != before:
            return False
        return not _has_removals(pool) or not any(
            np.any((view.arrival >= 0) & ~view.accepted) for view in scan(pool)
        )

    def update(self, writer: Writer) -> None:
        pool = writer.now
        require(
            pool.rows < MOST_ROWS,
            f"The index for gains holds fewer than {MOST_ROWS:,} samples. Give `curate` "
            "--no-score, or split the pool.",
        )
        if not pool.column("gains").rows:
            self._searches = None
        if _has_removals(pool):
            _change_state(writer, settled=0, removals=inputs.version(pool, "removals").extent)
        rows, settled = _unscored(writer.now)
        with progress("Scoring", len(rows), "samples") as advance:
            while len(rows):
                scored = writer.now.column("gains").rows
                size = min(max(PART_ROWS, scored // PARTS_IN_POOL), MOST_PART_ROWS)
                self._score(writer, np.array(rows[:size]))
                advance(len(rows[:size]))
                if len(rows := rows[size:]):
                    self.save_indexes(writer)
        trends = {kind: _trend(writer.now, kind) for kind in KINDS}
        _change_state(writer, settled=settled, trends=trends)

    def _score(self, writer: Writer, rows: Ints) -> None:
        from tailwise.steps.gain_searches import Searches  # torch takes over a second

        self._searches = self._searches or Searches(writer.now, self.settings, self._compute)
        arrivals = writer.now.column("gains").rows + np.arange(len(rows))
        columns = {
            "gains": writer.appended("gains", self._searches.add(writer.now, rows)),
            "arrival_order": writer.appended("arrival_order", rows),
            "arrivals": writer.filled("arrivals", rows, arrivals),
        }
        writer.stage_columns(columns)  # they are committed with the indexes, or with the trends

    def save_indexes(self, writer: Writer) -> None:
        column, scored = writer.now.column("arrivals"), writer.now.column("gains").rows
        is_saved = column.files and writer.now.state(self.name, GainState).indexed == scored
        if self._searches and scored and not is_saved:
            files = writer.saved("index", self._searches.state())
            _change_state(writer, indexed=scored)
            writer.commit({"arrivals": replace(column, files=files)})


def has_valid_gains(pool: Snapshot) -> bool:
    """Whether the gains and duplicates that there are still hold. New rows may lack theirs."""
    read = pool.step(Gain.name).inputs
    may_lack_originals = Rules.of(pool).drops_duplicates and _has_removals(pool)
    return bool(read) and not inputs.is_stale(pool, read) and not may_lack_originals


def _has_removals(pool: Snapshot) -> bool:
    """Whether rows have left the pool, or come back, since the last update."""
    return pool.state(Gain.name, GainState).removals != inputs.version(pool, "removals").extent


def _unscored(pool: Snapshot) -> tuple[Ints, int]:
    """The rows to score, and the first row that is still undecided."""
    undecided = [pool.rows]

    def is_unscored(view: View) -> Mask:
        undecided.extend(view.rows[~view.accepted & ~view.dropped][:1].tolist())
        return view.accepted & (view.arrival < 0)

    return rows_where(pool, is_unscored, pool.state(Gain.name, GainState).settled), min(undecided)


def _change_state(writer: Writer, **fields: Any) -> None:
    graph.record_state(writer, Gain.name, replace(writer.now.state(Gain.name, GainState), **fields))


def _trend(pool: Snapshot, kind: str) -> list[list[float]]:
    gains = stored_table(pool, "gains").select([kind])
    if gains[kind].null_count == len(gains):
        return []
    return fit_trend(len(gains), lambda arrivals: floats(take(gains, arrivals)[kind]))
