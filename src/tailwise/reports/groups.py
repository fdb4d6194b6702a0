"""A plan's samples by cluster or by class, with a look inside each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.columns.view import View, scan
from tailwise.mapped import blocks, gathered
from tailwise.methods.method import Method
from tailwise.methods.presets.auto import default_for
from tailwise.methods.table import method_named
from tailwise.plans.grouping import grouped, sizes_of
from tailwise.plans.traits import Traits
from tailwise.reports.keywords import keywords
from tailwise.reports.pictures import Pictures, shortened
from tailwise.store.snapshot import Snapshot
from tailwise.tasks import spans
from tailwise.vectors.layout import layout
from tailwise.versions.saved_plan import SavedPlan

Ints = NDArray[np.int64]

READ_IN_ALL, SHOWN_IN_ALL, PICTURES_IN_ALL = 200_000, 24_000, 3_600
TYPICAL, OUTLYING, WORDS, FEATURED = 6, 3, 6, 8


@dataclass(frozen=True)
class Groups:
    """From the largest down. Each one's rows lie in `members`, from its place in `firsts` on."""

    kind: str
    numbers: Ints
    sizes: Ints
    draws: NDArray[np.float64]
    traits: Traits | None
    firsts: Ints
    members: NDArray[np.integer]

    @staticmethod
    def of(pool: Snapshot, plan: SavedPlan, kind: str) -> "Groups | None":
        """`kind` is "cluster" or "label"."""
        if kind == "label" and not len(pool.lookup("classes")):
            return None
        parts = (np.asarray(getattr(view, kind).fill_null(-1)) for view in scan(pool))
        own, drawable = gathered(parts, pool.rows, np.int32), plan.member_mask()
        own[plan.pool_rows :] = -1
        for span in blocks(plan.pool_rows):
            own[span][~drawable[span]] = -1
        if not (count := int(own.max()) + 1):
            return None
        sizes, rates, draws = sizes_of(own, count), plan.rates(), np.zeros(count + 1)
        for span in blocks(plan.pool_rows):
            np.add.at(draws, own[span], rates[span])
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        firsts = np.cumsum(sizes) - sizes
        traits = slider_method(plan, kind).traits(pool, own)
        return Groups(
            kind,
            order,
            sizes[order],
            draws[order],
            traits and traits[order],
            firsts[order],
            grouped(own, sizes),
        )


def slider_method(plan: SavedPlan, kind: str) -> Method:
    """The method that the report's sliders show: the plan's own, if it balances these groups."""
    own = method_named(plan.settings.method)
    return own if own.balances and own.groups == kind else default_for(kind)


def galleries(pool: Snapshot, groups: Groups, pictures: Pictures) -> dict[str, Any]:
    """Lists with an entry for each group. All that they say rests on an even sample of it."""
    count = len(groups.sizes)
    taken = np.minimum(groups.sizes, np.clip(READ_IN_ALL // count, 8, 256))
    owners, starts = np.repeat(np.arange(count), taken), np.cumsum(taken) - taken
    ranks = np.arange(len(owners)) - starts[owners]
    picks = groups.firsts[owners] + ranks * groups.sizes[owners] // taken[owners]
    rows = groups.members[picks].astype(np.int64)
    places = None
    if pool.column("image_vectors").rows > rows.max():
        means, cosines = _likeness(pool, rows, owners, starts)
        rows, places = rows[np.lexsort((-cosines, owners))], layout(means)

    view = View(pool, rows)
    labels = view.name_of(view.label)
    texts = pc.coalesce(view.caption, labels)
    rates = groups.draws / groups.sizes
    mean = groups.draws.sum() / groups.sizes.sum()
    change = groups.draws - mean * groups.sizes
    reduced = [
        int(g) for g in np.argsort(change, kind="stable")[:FEATURED] if rates[g] < 0.95 * mean
    ]
    boosted = [
        int(g) for g in np.lexsort((-change, -rates.round(3)))[:FEATURED] if rates[g] > 1.05 * mean
    ]

    most = np.full(count, np.clip(SHOWN_IN_ALL // count, 2, TYPICAL + OUTLYING))
    most[featured := reduced + boosted] = TYPICAL + OUTLYING
    shown = np.minimum(most, taken)
    outlying = (shown + 1) * OUTLYING // (TYPICAL + OUTLYING) * (places is not None)
    picked = (ranks < (shown - outlying)[owners]) | (ranks >= (taken - outlying)[owners])
    # Pictures go to the featured groups, then to each group's most typical, then to its next.
    turns = np.where(ranks >= (taken - outlying)[owners], 2 * (taken[owners] - ranks) - 0.5, ranks)
    turns = np.where(np.isin(owners, featured), -1, turns)[picked]
    numbers, drawn = np.full(len(turns), -1), np.argsort(turns, kind="stable")[:PICTURES_IN_ALL]
    numbers[drawn] = pictures.numbers(View(pool, rows[picked][drawn]))
    length = 120 if count < SHOWN_IN_ALL // 2 else 40
    return {
        "names": shortened(labels.take(starts)) if groups.kind == "label" else None,
        "numbers": groups.numbers.tolist(),
        "sizes": groups.sizes.tolist(),
        "rates": [float(f"{rate:.3g}") for rate in rates],
        "mean_rate": mean,
        "words": keywords(texts, owners, count, WORDS),
        "places": None if places is None else np.rint(places * 2000).astype(int).tolist(),
        "reduced": reduced,
        "boosted": boosted,
        "starts": np.append(0, np.cumsum(shown)).tolist(),
        "outlying": outlying.tolist(),
        "pictures": numbers.tolist(),
        "keys": shortened(view.samples["key"].filter(picked), length),
        "texts": shortened(texts.filter(picked).fill_null(""), length),
    }


def _likeness(
    pool: Snapshot, rows: Ints, owners: Ints, starts: Ints
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each group's mean direction, less that of all, and each row's cosine to its group's."""
    stored, ends = pool.array("image_vectors"), np.append(starts, len(rows))
    means = np.empty((len(starts), stored.shape[1]), np.float32)
    cosines = np.empty(len(rows), np.float32)
    for some in spans(0, len(starts), 256):
        span = slice(ends[some.start], ends[some.stop])
        vectors = stored[rows[span]].astype(np.float32)
        means[some] = _unit(np.add.reduceat(vectors, starts[some] - span.start))
        cosines[span] = np.einsum("ij,ij->i", vectors, means[owners[span]])
    return _unit(means - means.mean(0)), cosines


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9))
