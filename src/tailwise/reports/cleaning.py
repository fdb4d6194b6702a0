"""What the checks changed and dropped, with examples."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.columns.duplicates import largest_groups
from tailwise.columns.rules import Rules
from tailwise.columns.schemas import stored_table
from tailwise.columns.stored import Mask, first, floats, mask
from tailwise.columns.view import WITHDRAWN, View, scan
from tailwise.reports.pictures import Card, Pictures, shortened, spread
from tailwise.store.files import EXCLUDED_FOLDER
from tailwise.store.snapshot import Snapshot

EXAMPLES, GROUPS, BINS = 8, 4, 40


def cleaning(pool: Snapshot, reasons: dict[str, int], pictures: Pictures) -> dict[str, Any]:
    """`reasons` counts the dropped samples."""
    found: dict[str, list[np.ndarray[Any, Any]]] = {}
    for view in scan(pool):
        kept, reason = ~view.dropped, view.reason
        relabelled = mask(pc.not_equal(view.label, view.samples["label"]).fill_null(False))
        kinds = {"recaptioned": kept & view.recaptioned, "relabelled": kept & relabelled}
        kinds["matches"] = view.excluded & ~view.withdrawn
        for name in reasons.keys() - {WITHDRAWN}:
            kinds[name] = view.dropped & mask(pc.equal(reason, name).fill_null(False))
        for name, rows in kinds.items():
            found.setdefault(name, []).append(spread(view.rows[rows], EXAMPLES))
    views = {
        name: View(pool, spread(np.concatenate(rows), EXAMPLES)) for name, rows in found.items()
    }
    new, voted = views["recaptioned"], views["relabelled"]
    sections = {
        "scores": _histogram(stored_table(pool, "caption_scores")["score"], Rules.of(pool).delta),
        "recaptioned": pictures.cards(
            new,
            old=shortened(first(new.samples["captions"]).fill_null("")),
            old_score=new.field("caption_scores", "score").to_pylist(),
            score=new.score.to_pylist(),
        ),
        "relabelled": pictures.cards(
            voted,
            old=shortened(voted.name_of(voted.samples["label"])),
            new=shortened(voted.name_of(voted.label)),
        ),
        "dropped": [
            {
                "reason": name,
                "count": count,
                "cards": pictures.cards(views[name]) if name in views else [],
            }
            for name, count in reasons.items()
        ],
        "duplicates": _duplicates(pool, pictures),
        "matches": _matches(views["matches"], pictures),
    }
    return {name: section for name, section in sections.items() if section}


def _histogram(scores: pa.ChunkedArray, delta: float | None) -> dict[str, Any] | None:
    if scores.null_count == len(scores):
        return None
    ends = [*pc.min_max(scores).as_py().values(), *([] if delta is None else [delta])]
    edges = np.linspace(min(ends) - 0.005, max(ends) + 0.005, BINS + 1)
    counts, below = np.zeros(BINS, np.int64), 0
    for chunk in scores.chunks:
        counts += np.histogram(some := floats(chunk.drop_null()), edges)[0]
        below += int(np.sum(some < np.float32(delta or 0)))
    about = {"delta": delta, "below": None if delta is None else below}
    return {"counts": counts.tolist(), "edges": edges.tolist(), **about}


def _duplicates(pool: Snapshot, pictures: Pictures) -> list[dict[str, Any]]:
    """The largest groups, each led by its original."""

    def standing(view: View) -> Mask:
        return ~view.withdrawn & ~View(pool, np.asarray(view.duplicate_of, np.int64)).withdrawn

    return [
        {"count": size + 1, "cards": pictures.cards(View(pool, np.append(original, copies)))}
        for original, size, copies in largest_groups(pool, standing, GROUPS, EXAMPLES - 1)
    ]


def _matches(view: View, pictures: Pictures) -> list[Card]:
    if not len(view.rows):
        return []
    theirs = View(Snapshot.open(view.pool.root / EXCLUDED_FOLDER), view.field("matches", "row"))
    cosines = view.field("matches", "cosine").to_pylist()
    return pictures.cards(view, other=pictures.cards(theirs), cosine=cosines)
