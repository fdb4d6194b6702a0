"""Score: give each accepted row its gains, and find the earlier picture that it may repeat."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tailwise.errors import require
from tailwise.plans.trend import fit_trend
from tailwise.progress import progress
from tailwise.stages.embed import SCORES
from tailwise.store.gains import KINDS
from tailwise.store.manifest import Column
from tailwise.store.selecting import rows_where
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import take
from tailwise.store.stored import Mask, floats
from tailwise.store.view import View, scan
from tailwise.store.writer import Writer
from tailwise.vectors.settings import Compute, ScoreSettings

if TYPE_CHECKING:
    from tailwise.stages.searches import Searches

PART_ROWS, MOST_PART_ROWS = 2**18, 2**22
MOST_ROWS = 2**31
PARTS_IN_POOL = 16  # a large pool takes larger parts, because each one saves the index


def recorded(pool: Snapshot) -> ScoreSettings:
    return ScoreSettings(**pool.column("score").made_by.get("settings", {}))


def is_finished(pool: Snapshot) -> bool:
    made_by = pool.column("score").made_by
    return bool(made_by.get("inputs") == _inputs(pool) and made_by["rules"] == _rules(pool))


def is_valid(pool: Snapshot) -> bool:
    """Whether the gains and duplicates that there are still hold. New rows may lack theirs."""
    made_by = pool.column("score").made_by
    originals_stand = not pool.drops_duplicates or made_by.get("losses") == pool.extent()["losses"]
    return made_by.get("rules") == _rules(pool) and originals_stand


def record(writer: Writer, settings: ScoreSettings) -> None:
    """Commit the settings. Whether duplicates are dropped is the one that changes no gain."""
    column = writer.now.column("score")
    if replace(settings, duplicates="keep") != replace(recorded(writer.now), duplicates="keep"):
        _restart(writer, asdict(settings))
    else:
        made_by = column.made_by | {"settings": asdict(settings)}
        writer.commit({"score": replace(column, made_by=made_by)})


class Scorer:
    """Keeps the indexes open from one update to the next."""

    def __init__(self, writer: Writer, compute: Compute) -> None:
        self._writer, self._compute = writer, compute
        self._searches: Searches | None = None

    def update(self, *, save: bool) -> None:
        """Score the rows that were accepted since. Unless `save`, the saved indexes fall behind,
        and the next to open them puts in the rows that they lack.
        """
        writer = self._writer
        if not is_finished(writer.now):
            require(
                writer.now.rows < MOST_ROWS,
                f"The index for gains holds fewer than {MOST_ROWS:,} samples. Give `curate` "
                "--no-score, or split the pool.",
            )
            rows, settled = self._unscored()
            with progress("Scoring", len(rows), "samples") as advance:
                while len(rows):
                    scored = writer.now.column("gains").rows
                    size = min(max(PART_ROWS, scored // PARTS_IN_POOL), MOST_PART_ROWS)
                    self._score(np.array(rows[:size]))
                    advance(len(rows[:size]))
                    if len(rows := rows[size:]):
                        self.save()
            trends = {kind: _trend(writer.now, kind) for kind in KINDS}
            self._commit(inputs=_inputs(writer.now), settled=settled, trends=trends)
        if save:
            self.save()

    def _unscored(self) -> tuple[np.ndarray[Any, Any], int]:
        """The rows to score, and the first row that is still undecided."""
        pool = self._writer.now
        made_by = pool.column("score").made_by
        losses_seen = made_by.get("losses") == pool.extent()["losses"]
        stale = made_by.get("rules") != _rules(pool)
        # A row that is gone must not count as a neighbour, still less as a duplicate's original.
        stale = stale or (
            not losses_seen and any(np.any((v.arrival >= 0) & ~v.accepted) for v in scan(pool))
        )
        if stale:
            _restart(self._writer, made_by["settings"])
            pool, self._searches = self._writer.now, None
        settled = made_by.get("settled", 0) if losses_seen and not stale else 0
        self._commit(rules=_rules(pool), losses=pool.extent()["losses"], settled=settled)

        undecided = [pool.rows]

        def unscored(view: View) -> Mask:
            undecided.extend(view.rows[~view.accepted & ~view.dropped][:1].tolist())
            return view.accepted & (view.arrival < 0)

        return rows_where(pool, unscored, settled), min(undecided)

    def _score(self, rows: np.ndarray[Any, Any]) -> None:
        from tailwise.stages.searches import Searches  # torch takes over a second

        writer = self._writer
        self._searches = self._searches or Searches(writer.now, recorded(writer.now), self._compute)
        arrivals = writer.now.column("gains").rows + np.arange(len(rows))
        gains = self._searches.add(writer.now, rows)
        columns = {"gains": writer.appended("gains", gains)}
        columns["accepted"] = writer.appended("accepted", rows)
        writer.commit(columns | {"score": writer.filled("score", rows, arrivals)})

    def save(self) -> None:
        writer, column = self._writer, self._writer.now.column("score")
        scored = writer.now.column("gains").rows
        if self._searches and column.made_by.get("indexed") != scored:
            files = writer.saved("index", self._searches.state())
            made_by = column.made_by | {"indexed": scored}
            writer.commit({"score": replace(column, made_by=made_by, files=files)})

    def _commit(self, **facts: Any) -> None:
        column = self._writer.now.column("score")
        self._writer.commit({"score": replace(column, made_by=column.made_by | facts)})


def _restart(writer: Writer, settings: dict[str, Any]) -> None:
    emptied = dict.fromkeys(SCORES, Column())
    writer.commit(emptied | {"score": Column(made_by={"settings": settings})})


def _inputs(pool: Snapshot) -> dict[str, Any]:
    return pool.extent("samples", "image") | {"scored": pool.column("gains").rows}


def _rules(pool: Snapshot) -> dict[str, Any]:
    encoders = [pool.column(name).made_by.get("identity") for name in ("image", "fits")]
    return pool.rules | {"encoders": encoders}


def _trend(pool: Snapshot, kind: str) -> list[list[float]]:
    gains = pool.table("gains").select([kind])
    return fit_trend(len(gains), lambda arrivals: floats(take(gains, arrivals)[kind]))
