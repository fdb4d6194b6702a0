"""Clean: check each caption against its picture, recaption the misfits, and vote on labels."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tailwise.errors import TailwiseError, notice, require
from tailwise.models.loaded import Models
from tailwise.models.settings import NO_CAPTIONER, CleanSettings, resolved
from tailwise.stages import embed, recaption, vote
from tailwise.store.selecting import rows_where
from tailwise.store.snapshot import Snapshot
from tailwise.store.stored import Mask, first, floats, mask
from tailwise.store.view import View, scan
from tailwise.store.writer import Writer
from tailwise.tasks import Map, local_map
from tailwise.vectors import threshold

SAMPLE_ROWS, FEWEST_ROWS = 4096, 20
MOST = 0.5


def recorded(pool: Snapshot) -> CleanSettings:
    """A derived δ is not part of this, nor is one that was given for another pair encoder."""
    made_by = pool.column("clean").made_by
    settings = CleanSettings(**made_by.get("settings", {}))
    return settings if pool.delta_suits else replace(settings, delta=None)


def has_captions(pool: Snapshot) -> bool:
    chunks = pool.table("samples")["captions"].chunks
    return any(len(pc.list_flatten(chunk)) for chunk in chunks)


def record(writer: Writer, settings: CleanSettings, *, derive: bool = False) -> None:
    """Commit the settings. A derived δ stays, unless `derive`, or it came from a quick look."""
    pool, column = writer.now, writer.now.column("clean")
    if settings == CleanSettings() and not column.made_by:
        return
    settings = replace(settings, captioner=resolved(settings.captioner))
    derived = column.made_by.get("derived")
    outgrown = derived and derived["quick_look"] and derived["pool_rows"] != pool.rows
    if derive or outgrown or settings.delta is not None or not pool.delta_suits:
        derived = None
    made_by = {
        "settings": asdict(settings),
        "encoder": pool.column("fits").made_by.get("identity"),
        "derived": derived,
    }
    writer.commit({"clean": replace(column, made_by=made_by)})


def clean(
    writer: Writer,
    models: Models,
    *,
    start: int = 0,
    fewest: int | None = None,
    rebuild: bool = False,
    run: Map = local_map,
    search: Map = local_map,
) -> None:
    """Decide on the rows from `start` on, by the recorded settings.

    With `fewest`, δ waits until that many captions have come. With `rebuild`, the captions of
    other captioners are replaced. `run` is for the models, and `search` for the vote.
    """
    settings = recorded(writer.now)
    if not settings.clean:
        return
    if settings.wrong_labels != "keep":
        vote.vote(writer, search)
    pool = writer.now
    if not pool.column("fits").made_by:
        if not pool.column("votes").files:
            notice("Nothing was cleaned: the pool has no captions, and no labels to vote on.")
        return
    if pool.delta is None:
        if not any(np.any(view.usable & view.unchecked) for view in scan(pool)):
            return  # labelled pictures without captions need no δ
        rows = rows_where(pool, _scored)
        if fewest and len(rows) < fewest:
            return
        column = pool.column("clean")
        made_by = column.made_by | {"derived": _derive(pool, rows)}
        writer.commit({"clean": replace(column, made_by=made_by)})
        start = 0
    require(
        not embed.has_given_texts(pool) or settings.captioner == NO_CAPTIONER,
        "The captions' vectors come from --embeddings, so no model can check a new caption. "
        "Give --captioner none to drop the misfits, or --pair-encoder NAME --rebuild.",
    )
    recaption.check(writer, models, run)
    recaption.recaption(writer, settings, models, start=start, rebuild=rebuild, run=run)


def _scored(view: View) -> Mask:
    return view.usable & mask(view.field("fits", "score").is_valid())


def _derive(pool: Snapshot, rows: np.ndarray[Any, Any]) -> dict[str, Any]:
    """δ from an even sample of the pool's pairs, with the facts behind it."""
    count = min(len(rows), SAMPLE_ROWS)
    view = View(pool, rows[np.arange(count) * len(rows) // max(count, 1)])
    captions = pc.utf8_lower(pc.utf8_trim_whitespace(first(view.samples["captions"])))
    kinds = np.asarray(pc.index_in(captions, pc.unique(captions)))
    own = floats(view.field("fits", "score"))
    ask = "Give a δ with --delta; a pair that scores below it is recaptioned."
    if count < FEWEST_ROWS or not kinds.any():
        scores = f"\n{_scores({'own caption': own})}" if count else ""
        raise TailwiseError(
            f"δ cannot be derived from {count} captions, {len(set(kinds))} of them different: it "
            f"takes {FEWEST_ROWS}, and two that differ.{scores}\n{ask}"
        )
    pictures, texts = (pool.array(name)[view.rows] for name in ("pair_image", "pair_text"))
    shuffled = threshold.shuffled_scores(pictures, texts, kinds)
    delta = round(threshold.derive(own, shuffled), 4)
    if (failing := float(np.mean(own < delta))) > MOST:
        raise TailwiseError(
            f"The derived δ of {delta:.4g} would fail {failing:.0%} of the pool: its captions fit "
            "their own pictures little better than they fit others. They may be file names, all "
            "alike, or in a language that the pair encoder does not know.\n"
            f"{_scores({'own caption': own, 'shuffled': shuffled})}\n{ask}"
        )
    return {
        "delta": delta,
        "pairs": count,
        "pool_rows": pool.rows,
        "quick_look": pool.is_quick_look,
    }


def _scores(kinds: dict[str, np.ndarray[Any, Any]]) -> str:
    marks = (1, 5, 25, 50, 75, 95, 99)
    lines = [f"  {'percentile':<12}" + "".join(f"{mark:>8}" for mark in marks)]
    for name, scores in kinds.items():
        lines.append(f"  {name:<12}" + "".join(f"{s:>8.3f}" for s in np.percentile(scores, marks)))
    return "\n".join(lines)
