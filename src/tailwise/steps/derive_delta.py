"""Deriving δ, the lowest score of a good caption, from the pool's own pairs."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from tailwise import graph
from tailwise.columns.rules import DerivedDelta
from tailwise.columns.selecting import rows_where
from tailwise.columns.stored import Mask, first, floats, mask
from tailwise.columns.vectors import stored_column
from tailwise.columns.view import View, scan
from tailwise.errors import TailwiseError
from tailwise.graph import Step
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer
from tailwise.vectors import threshold

SAMPLE_ROWS, FEWEST_ROWS = 4096, 20
MOST_FAILING = 0.5


class DeriveDelta(Step):
    """δ stays as the pool grows, unless it came from a quick look.

    With `fewest`, it waits until that many captions have come.
    """

    name = "derive_delta"
    reads = ("caption_scores",)
    always_runs = True

    def __init__(self, fewest: int | None) -> None:
        self._fewest = fewest or 0

    def can_continue(self, pool: Snapshot) -> bool:
        return pool.state(self.name, DerivedDelta).quick_look_rows in (None, pool.rows)

    def update(self, writer: Writer) -> None:
        pool = writer.now
        if pool.state(self.name, DerivedDelta).delta is not None:
            return
        if not any(np.any(view.usable & view.unchecked) for view in scan(pool)):
            return  # labelled pictures without captions need no δ
        if len(rows := rows_where(pool, _scored)) >= self._fewest:
            graph.record_state(writer, self.name, _derive(pool, rows))


def _scored(view: View) -> Mask:
    return view.usable & mask(view.field("caption_scores", "score").is_valid())


def _derive(pool: Snapshot, rows: np.ndarray[Any, Any]) -> DerivedDelta:
    """From an even sample of the pool's pairs."""
    count = min(len(rows), SAMPLE_ROWS)
    view = View(pool, rows[np.arange(count) * len(rows) // max(count, 1)])
    captions = pc.utf8_lower(pc.utf8_trim_whitespace(first(view.samples["captions"])))
    kinds = np.asarray(pc.index_in(captions, pc.unique(captions)))
    own = floats(view.field("caption_scores", "score"))
    ask = "Give a δ with --delta; a pair that scores below it is recaptioned."
    if count < FEWEST_ROWS or not kinds.any():
        scores = f"\n{_scores({'own caption': own})}" if count else ""
        raise TailwiseError(
            f"δ cannot be derived from {count} captions, {len(set(kinds))} of them different: it "
            f"takes {FEWEST_ROWS}, and two that differ.{scores}\n{ask}"
        )
    pictures, texts = (
        pool.array(stored_column(pool, kind))[view.rows] for kind in ("pair_image", "text")
    )
    shuffled = threshold.shuffled_scores(pictures, texts, kinds)
    delta = round(threshold.derive(own, shuffled), 4)
    if (failing := float(np.mean(own < delta))) > MOST_FAILING:
        raise TailwiseError(
            f"The derived δ of {delta:.4g} would fail {failing:.0%} of the pool: its captions fit "
            "their own pictures little better than they fit others. They may be file names, all "
            "alike, or in a language that the pair encoder does not know.\n"
            f"{_scores({'own caption': own, 'shuffled': shuffled})}\n{ask}"
        )
    quick_look_rows = pool.rows if pool.is_quick_look else None
    return DerivedDelta(delta=delta, pairs=count, quick_look_rows=quick_look_rows)


def _scores(kinds: dict[str, np.ndarray[Any, Any]]) -> str:
    percentiles = (1, 5, 25, 50, 75, 95, 99)
    lines = [f"  {'percentile':<12}" + "".join(f"{number:>8}" for number in percentiles)]
    for name, scores in kinds.items():
        lines.append(
            f"  {name:<12}" + "".join(f"{s:>8.3f}" for s in np.percentile(scores, percentiles))
        )
    return "\n".join(lines)
