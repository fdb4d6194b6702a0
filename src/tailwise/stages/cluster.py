"""Cluster: fit and merge centroids, give each row its nearest, and add clusters as data comes."""

from dataclasses import asdict, replace
from typing import Any

from tailwise.errors import require
from tailwise.stages import score
from tailwise.stages.embed import require_vectors
from tailwise.store.selecting import rows_where
from tailwise.store.snapshot import Snapshot
from tailwise.store.stored import Mask
from tailwise.store.view import View, scan
from tailwise.store.writer import Writer
from tailwise.vectors.settings import ClusterSettings, Compute, default_k

REFIT_AT_GROWTH = 2


def recorded(pool: Snapshot) -> ClusterSettings:
    return ClusterSettings(**pool.column("cluster").made_by.get("settings", {}))


def is_finished(pool: Snapshot) -> bool:
    return bool(pool.column("cluster").made_by.get("finished"))


def fit_of(pool: Snapshot) -> str | None:
    """What tells one numbering of the clusters from another. Growth keeps it."""
    fit: str | None = pool.column("cluster").made_by.get("fit_id")
    return fit


def is_refit_due(pool: Snapshot) -> bool:
    """Whether more samples have joined the clusters than they were fitted for."""
    made_by = pool.column("cluster").made_by
    return bool(
        made_by["fit"]["samples"] + made_by["joined"] > REFIT_AT_GROWTH * made_by["fit"]["samples"]
    )


def cluster(
    writer: Writer,
    settings: ClusterSettings,
    *,
    refit: bool = False,
    compute: Compute,
) -> None:
    """New rows join the clusters that there are. A changed setting, or `refit`, fits them anew."""
    pool, column = writer.now, writer.now.column("cluster")
    made_by, before = column.made_by, recorded(pool)
    inputs = pool.extent("image", *["gains"] * pool.drops_duplicates)
    require_vectors(pool)
    require(
        not settings.text_weight or pool.column("fits").rows,
        f"{pool.root} has no caption vectors to weigh. Leave out --text-weight, or, if it has "
        "captions, run `tailwise curate` with it.",
    )
    rules, grown = _rules(pool, settings), inputs != made_by.get("inputs")
    fitted = bool(column.files) and not refit and made_by.get("rules") == rules
    fitted &= replace(settings, clusters=None) == replace(before, clusters=None)
    # A k that was not recorded came from a part of the data, and so did its clusters.
    fitted &= not (grown and before.clusters is None)

    def has_k(samples: int) -> bool:
        k = before.clusters or default_k(made_by["fit"]["samples"])
        return (settings.clusters or default_k(samples)) == k

    if fitted and not grown and is_finished(pool) and has_k(made_by["samples"]):
        return

    from tailwise.stages.cluster_fit import ClusterFit  # torch takes over a second

    samples = sum(int(_is_ready(view).sum()) for view in scan(pool))
    require(
        samples,
        f"All samples in {pool.root} are dropped or pending. `tailwise status` gives the reasons.",
    )
    work = ClusterFit(writer, compute)
    facts = {"rules": rules, "inputs": inputs, "samples": samples, "finished": False}
    if fitted and has_k(samples):
        rows = rows_where(pool, lambda view: _is_ready(view) & (view.numbers("cluster") < 0))
        if grown:
            work.grow(rows, before, facts)
    else:
        rows = rows_where(pool, _is_ready)
        whole = inputs["image"] == pool.rows and not pool.is_quick_look
        k = settings.clusters or default_k(samples)
        facts["settings"] = asdict(replace(settings, clusters=k) if whole else settings)
        work.fit(rows, settings, facts, kept_k=settings.clusters == before.clusters)
    work.assign(rows)


def _is_ready(view: View) -> Mask:
    return view.usable & ~view.dropped & ~view.pending


def _rules(pool: Snapshot, settings: ClusterSettings) -> dict[str, Any]:
    return pool.rules | {
        "duplicates": pool.drops_duplicates and score.recorded(pool).duplicate_cosine,
        "text": pool.column("fits").made_by["identity"] if settings.text_weight else None,
    }
