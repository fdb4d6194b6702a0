"""Plan: sort the rows into strata by one method, and save the result as a new version."""

import re
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.errors import TailwiseError, counted, notice, require
from tailwise.filters import choice, subset
from tailwise.mapped import blocks, scratch
from tailwise.plans import selections
from tailwise.plans.implied import resolved
from tailwise.plans.plan import Plan
from tailwise.plans.settings import BY_CLUSTER, BY_GAIN, SELECTIONS, PlanSettings
from tailwise.plans.traits import Scored, Traits
from tailwise.remote import is_remote
from tailwise.stages import cluster, score
from tailwise.stages.held_out import drop_copies
from tailwise.stages.pieces import with_pieces
from tailwise.store.checksums import DamagedFile
from tailwise.store.gains import gain
from tailwise.store.plans import DamagedPlan, SavedPlan
from tailwise.store.selecting import mask_where
from tailwise.store.snapshot import Snapshot
from tailwise.store.stored import floats
from tailwise.store.versions import find_version, write_version
from tailwise.store.view import View, scan
from tailwise.store.withheld import verdicts_key
from tailwise.store.writer import Writer
from tailwise.vectors.settings import PUBLISHED_MERGE

DEFAULT = "default"

# What to tell the user about rows that a method cannot place.
UNFINISHED = "no cluster or no gain yet; `tailwise curate` gives them one"
LACKS = {
    "classes": "no label from a class subfolder or a .cls file",
    "top-score": "no score; it takes a caption, and --clean or --pair-encoder",
}
NO_GAIN = {
    "text": "no text gain; it takes a caption, and --clean or --pair-encoder",
    "entropy": "no entropy gain; it takes a label",
}


def check_name(name: str) -> None:
    require(
        re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII),
        f"A plan cannot be named {name!r}. Use up to 64 letters, digits, dots, - and _.",
    )


def recorded(pool: Snapshot, name: str) -> PlanSettings:
    """The settings of the newest version of `name`, or else of the default plan."""
    return PlanSettings(**_newest_facts(pool, name).get("asked", {}))


def _newest_facts(pool: Snapshot, name: str) -> dict[str, Any]:
    for known in (known for known in (name, DEFAULT) if known in pool.manifest.plans):
        version, file = find_version(pool, known)
        try:
            return dict(pool.file(file)["facts"])
        except DamagedFile as damage:
            if known == name:  # going on would silently lose its filters
                raise DamagedPlan.of(version, damage) from damage
            notice(f"{version} is damaged, so the plan {name} does not start from its settings.")
    return {}


def require_same_clusters(
    pool: Snapshot, name: str, settings: PlanSettings, at_start: Snapshot
) -> None:
    """Each fit numbers the clusters anew, so a filter on them would pick other samples.

    A filter that the last version had speaks of that version's clusters. A new one speaks of those
    that the user could see `at_start` of this run.
    """
    facts = _newest_facts(pool, name)
    for option, alone in (
        ("where", PlanSettings(where=settings.where)),
        ("top", PlanSettings(top=settings.top)),
    ):
        if (text := getattr(alone, option)) == facts.get("asked", {}).get(option):
            meant = facts.get("cluster_fit")
        else:
            meant = cluster.fit_of(at_start if cluster.is_finished(at_start) else pool)
        if meant != cluster.fit_of(pool) and "cluster" in choice.columns_read(pool, alone):
            raise TailwiseError(
                f"The clusters have been fitted anew, so the numbers in --{option} {text!r} now "
                "mean other samples. Find the new numbers with `tailwise explain KEY`, and give "
                f"`tailwise plan` a new --{option}, or none. Earlier versions stay as they are."
            )


def plan(writer: Writer, name: str, asked: PlanSettings) -> None:
    drop_copies(writer)  # in case `add` was stopped before it got there
    pool, by_gain = writer.now, asked.method in BY_GAIN
    require(pool.rows, f"{pool.root} has no samples. Add some with `tailwise add SOURCE`.")
    settings = replace(asked, method=_best_method(pool)) if asked.method == "auto" else asked
    if settings.order == "auto":
        settings = replace(
            settings, order="shards" if any(map(is_remote, pool.roots)) else "shuffle"
        )
    require(
        settings.method not in BY_CLUSTER or cluster.is_finished(pool),
        f"{pool.root} has no clusters yet. Run `tailwise curate`, or use --method classes or "
        "--method random, which need none.",
    )
    require(
        not (by_gain or pool.drops_duplicates) or score.is_valid(pool),
        f"{pool.root} has not been scored as it now is. Run `tailwise score`.",
    )
    listing = settings.subset and subset.digest(settings.subset)
    # Other gains make a better plan of concepts, but do not outdate the last one.
    weighed = [p.file for p in pool.column("gains").parts if settings.method == "concepts"]
    with suppress(DamagedPlan):  # a new version takes its place
        if name in pool.manifest.plans:
            newest = SavedPlan(pool, name)
            same = recorded(pool, name) == asked and newest.facts.get("subset") == listing
            same &= newest.facts.get("traits_from", []) == weighed
            same &= (newest.settings.order == "shards") == (settings.order == "shards")
            if same and is_current(pool, newest):
                return
    if cluster.recorded(pool).merge:  # their sizes say little about how lopsided the pool is
        settings = replace(settings, auto_alpha=False)
    elif settings.method == "dynamics":
        notice(
            "This pool's clusters are linked, not merged as in the paper. For the paper's, run "
            f"`tailwise curate --method dynamics --merge {PUBLISHED_MERGE}`."
        )

    passing, by_score = None, settings.method == "top-score"
    if settings.filters:
        usable = mask_where(pool, lambda view: ~view.dropped & ~view.held_back)
        passing = choice.passing(pool, settings, usable) if usable.any() else None
    strata = scratch(pool.rows, np.int32)
    gains = scratch(pool.rows if by_gain or by_score else 0, np.float32)
    names = [
        "filtered",
        "left_out",
        "pending",
        "without_label",
        "without_caption",
        "with_caption",
        "without_text",
        "without_picture",
        "unopened",
    ]
    counts = dict.fromkeys(names, 0)
    for view in scan(pool):
        own, ready = _strata(view, settings.method), ~view.dropped & ~view.held_back
        if passing is not None:
            counts["filtered"] += int(np.sum(ready & ~passing[view.rows]))
            ready = passing[view.rows]
        drawn = ready & (own >= 0)
        if by_gain or by_score:
            weights = (
                floats(view.score) if by_score else gain(view, settings.gain, raw=settings.raw_gain)
            )
            drawn &= ~np.isnan(weights)
            gains[view.rows] = np.where(drawn, weights, np.nan)
        strata[view.rows] = np.where(drawn, own, -1)
        counts["left_out"] += int(np.sum(ready & ~drawn))
        counts["pending"] += int(np.sum(view.held_back))
        has_label, has_caption = np.asarray(view.label.is_valid()), view.has_caption
        counts["without_label"] += int(np.count_nonzero(drawn & ~has_label))
        counts["without_caption"] += int(np.count_nonzero(drawn & ~has_caption))
        counts["without_text"] += int(np.count_nonzero(drawn & ~has_caption & ~has_label))
        counts["with_caption"] += int(np.count_nonzero(drawn & has_caption))
        bare = np.asarray(view.samples["length"]) == 0
        counts["without_picture"] += int(np.sum(drawn & bare))
        counts["unopened"] += int(np.sum(drawn & ~bare & ~view.reached("pictures")))
    _tell(counts, settings, bool(strata.max() >= 0))
    if by_gain:
        made = Plan.by_gain(gains, strata if settings.method in BY_CLUSTER else None, settings)
    elif settings.method in SELECTIONS:
        made = _selection(pool, strata, gains, settings)
    else:
        traits = traits_of(pool, strata) if settings.method == "concepts" else None
        made = Plan.from_strata(strata, settings, traits)
    if settings.order == "shards":
        made.strata = with_pieces(made.strata, pool)
    origins = {"inputs": _inputs(pool, settings), "subset": listing, "traits_from": weighed}
    origins |= {"cluster_fit": cluster.fit_of(pool), "verdicts": verdicts_key(pool, pool.rows)}
    facts = counts | origins | {"asked": asdict(asked)}
    writer.commit({}, plans=pool.manifest.plans | {name: write_version(pool, name, made, facts)})


def traits_of(pool: Snapshot, clusters: NDArray[np.int32]) -> Traits | None:
    """From each row's cluster, or -1, if the pool has been scored."""

    def scored(view: View) -> Scored:
        own, near = clusters[view.rows], view.field("gains", "neighbours", view.arrival)
        starts = own[np.asarray(pc.list_parent_indices(near))]
        ends = clusters[np.asarray(pc.list_flatten(near))]
        return Scored(own, gain(view, "image", raw=False), starts, ends)

    if not score.is_valid(pool):
        return None
    return Traits.of(map(scored, scan(pool)), int(clusters.max()) + 1)


def _best_method(pool: Snapshot) -> str:
    """Where labels are all there is to learn, they are the best strata."""
    if pc.count_distinct(pool.table("samples")["label"]).as_py() < 2:
        return "concepts"
    for view in scan(pool):
        other = pc.or_(view.label.is_null(), view.caption.is_valid())
        if np.any(~view.dropped & ~view.pending & np.asarray(other)):
            return "concepts"
    return "classes"


def _selection(
    pool: Snapshot, clusters: NDArray[np.int32], scores: NDArray[np.float32], settings: PlanSettings
) -> Plan:
    count = sum(int(np.sum(clusters[span] >= 0)) for span in blocks(len(clusters)))
    settings = resolved(settings, np.array([count]))
    total = settings.epoch_length(count)
    if settings.method == "top-score":
        return Plan.of(*selections.top_score(scores, total), settings)

    from tailwise.stages.cluster_fit import as_fitted  # torch takes over a second
    from tailwise.vectors.spread import spread

    vectors, centroids = as_fitted(pool)
    distances, gaps = spread(vectors, clusters, centroids)
    return Plan.of(*selections.density(clusters, distances, gaps, total), settings)


def _strata(view: View, method: str) -> NDArray[np.int32]:
    """Each row's class or cluster, or -1; a method that needs neither has one stratum."""
    if method != "classes" and method not in BY_CLUSTER:
        return np.zeros(len(view.rows), np.int32)
    return np.asarray((view.label if method == "classes" else view.cluster).fill_null(-1))


def _tell(counts: dict[str, int], settings: PlanSettings, any_drawn: bool) -> None:
    if counts["left_out"]:
        lack = LACKS.get(settings.method, UNFINISHED)
        lack = NO_GAIN.get(settings.gain, lack) if settings.method in BY_GAIN else lack
        require(any_drawn, f"All {counts['left_out']:,} samples have {lack}.")
        notice(f"The plan leaves out {counted(counts['left_out'], 'samples that have')} {lack}.")
    if counts["pending"]:
        pending = (
            f"{counted(counts['pending'], 'samples that are')} pending; `tailwise curate` goes on"
        )
        require(any_drawn, f"The pool has only {pending} with them.")
        notice(f"The plan leaves out {pending} with them.")
    if counts["without_text"] and counts["with_caption"]:
        notice(
            f"{counted(counts['without_text'], 'samples in this plan have')} no caption and no "
            'class, and will get an empty caption. --where "caption is not null or label is not '
            'null" leaves such samples out.'
        )
    if counts["unopened"]:
        notice(
            f"{counted(counts['unopened'], 'pictures in this plan have')} not been opened yet. "
            "`tailwise embed` drops those that are unreadable; until then, a Loader replaces them "
            "and a Dataset stops."
        )


def is_current(pool: Snapshot, plan: SavedPlan) -> bool:
    """Whether the pool is still as it was when the plan was made."""
    return bool(plan.facts["inputs"] == _inputs(pool, plan.settings))


def has_todays_samples(pool: Snapshot, plan: SavedPlan) -> bool:
    """Whether no sample has come or gone since, whatever became of clusters and gains."""
    return bool(_inputs(pool, PlanSettings()).items() <= plan.facts["inputs"].items())


def _inputs(pool: Snapshot, settings: PlanSettings) -> dict[str, Any]:
    inputs = pool.extent("samples") | pool.rules | {"no duplicates": pool.drops_duplicates}
    if settings.method in BY_CLUSTER:
        inputs["clusters"] = [part.file for part in pool.column("cluster").parts]
    if settings.method in BY_GAIN or pool.drops_duplicates:
        inputs["gains"] = [part.file for part in pool.column("gains").parts]
    if settings.method == "top-score":
        inputs["scores"] = [part.file for part in pool.column("fits").parts]
    if settings.filters:
        with suppress(TailwiseError):  # a filter may name a field that the pool no longer has
            read = map(pool.column, choice.columns_read(pool, settings))
            inputs["filtered"] = [part.file for column in read for part in column.parts]
    return inputs
