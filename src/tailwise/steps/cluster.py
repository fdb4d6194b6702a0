"""Cluster: fit and merge centroids, give each row its nearest, and add clusters as data comes."""

from dataclasses import dataclass, replace

import numpy as np

from tailwise import graph
from tailwise.columns.inputs import KEPT
from tailwise.columns.selecting import rows_where
from tailwise.columns.stored import Mask
from tailwise.columns.view import View, scan
from tailwise.errors import require
from tailwise.graph import Erasure, Ints, Step
from tailwise.steps.embed import require_vectors
from tailwise.store.manifest import Column
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer
from tailwise.vectors.settings import ClusterSettings, Compute

REFIT_AT_GROWTH = 2


@dataclass(frozen=True, kw_only=True)
class ClusterState:
    """A fit was made for `samples`, from `fitted_on` of them. It found `clusters` among `k`.

    `joined` samples have come since. `ready` were there to cluster when that last changed.
    """

    k: int = 0
    samples: int = 0
    fitted_on: int = 0
    centred: bool = False
    clusters: int = 0
    joined: int = 0
    ready: int = 0

    @property
    def is_refit_due(self) -> bool:
        return self.samples + self.joined > REFIT_AT_GROWTH * self.samples


def _without_lone_centroids(writer: Writer, column: Column, rows: Ints) -> dict[str, str]:
    """The centroid of a cluster of one is that sample's vector."""
    emptied = np.unique(View(writer.now, rows).numbers("clusters"))
    for view in scan(writer.now):
        others = ~np.isin(view.rows, rows) & ~view.withdrawn
        emptied = np.setdiff1d(emptied, np.append(view.numbers("clusters")[others], -1))
    centroids = graph.blanked(writer.now.file(column.files["centroids"]), emptied)
    return column.files | writer.saved("clusters", {"centroids": centroids})


class Cluster(Step):
    """New rows join the clusters that there are. A changed setting, or `refit`, fits them anew.

    The pool records the k of a fit, unless that saw only a part of the data. Such a fit is
    provisional, and more data replaces it.
    """

    name = "cluster"
    writes = {"clusters": Erasure(part=None, files=_without_lone_centroids)}
    settings: ClusterSettings

    def __init__(self, settings: ClusterSettings, compute: Compute, refit: bool = False) -> None:
        self.settings, self._compute, self.always_runs = settings, compute, refit
        self.reads = ("image_vectors", *KEPT)
        if settings.text_weight:
            self.reads += ("caption_vectors",)

    def can_continue(self, pool: Snapshot) -> bool:
        require_vectors(pool)
        require(
            not self.settings.text_weight or pool.column("caption_vectors").rows,
            f"{pool.root} has no caption vectors to weigh. Leave out --text-weight, or, if it has "
            "captions, run `tailwise curate` with it.",
        )
        self._ready = sum(int(_is_ready(view).sum()) for view in scan(pool))
        require(
            self._ready,
            f"All samples in {pool.root} are dropped or pending. `tailwise status` gives the "
            "reasons.",
        )
        before = self._before = pool.settings(self.name, ClusterSettings)
        state = pool.state(self.name, ClusterState)
        is_outgrown = before.clusters == "auto" and self._ready != state.ready
        return (
            not (self.always_runs or is_outgrown)
            and replace(self.settings, clusters=before.clusters) == before
            and self.settings.k_for(self._ready) == before.k_for(state.samples)
        )

    def update(self, writer: Writer) -> None:
        pool, settings, state = writer.now, self.settings, writer.now.state(self.name, ClusterState)
        is_fitted = bool(pool.column("clusters").files)
        rows = rows_where(pool, lambda view: _is_ready(view) & (view.numbers("clusters") < 0))
        if is_fitted:
            graph.record_settings(writer, self.name, self._before)
        elif pool.column("image_vectors").rows == pool.rows and not pool.is_quick_look:
            graph.record_settings(
                writer, self.name, replace(settings, clusters=settings.k_for(len(rows)))
            )
        if not len(rows):
            graph.record_state(writer, self.name, replace(state, ready=self._ready))
            return

        from tailwise.steps.cluster_fit import ClusterFit  # torch takes over a second

        work = ClusterFit(writer, settings, self._compute)
        if not is_fitted:
            work.fit(rows, kept_k=settings.clusters == self._before.clusters)
        elif self._ready != state.ready:  # or else an earlier run stopped while assigning
            work.grow(rows, self._ready)
        work.assign(rows)


def _is_ready(view: View) -> Mask:
    return view.usable & ~view.dropped & ~view.pending
