"""The cluster step's work on the vectors. Each stretch of it commits what it found."""

from dataclasses import dataclass, replace

import numpy as np

from tailwise import graph
from tailwise.columns.vectors import FinalCaptionVectors
from tailwise.columns.view import View
from tailwise.errors import notice
from tailwise.plans.grouping import sizes_of
from tailwise.progress import progress
from tailwise.steps.cluster import Cluster, ClusterState
from tailwise.store.manifest import Column
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer
from tailwise.vectors import clustering, growth, kmeans
from tailwise.vectors.joint import Joint
from tailwise.vectors.kernels import Floats, Ints
from tailwise.vectors.rows import Matrix, UnitRows
from tailwise.vectors.settings import ClusterSettings, Compute, default_k

RECENT_ROWS, COMMIT_ROWS = 2**13, 2**20


@dataclass(frozen=True)
class ClusterFit:
    writer: Writer
    settings: ClusterSettings
    compute: Compute

    def fit(self, rows: Ints, *, kept_k: bool) -> None:
        pool, settings, suited = self.writer.now, self.settings, default_k(len(rows))
        if kept_k and suited > 2 * settings.k_for(len(rows)):
            notice(
                f"The pool keeps its k of {settings.clusters:,}, though about {suited:,} suits "
                f"{len(rows):,} samples. `tailwise cluster --clusters auto` chooses k afresh."
            )
        arrays: dict[str, Floats | None] = {}
        if settings.text_weight:
            for name, matrix in (
                ("image", pool.array("image_vectors")),
                ("text", FinalCaptionVectors(pool)),
            ):
                arrays[f"{name}_centre"] = clustering.shared_direction(
                    UnitRows(matrix, rows), settings.cluster_seed
                )
        vectors = UnitRows(_matrix(pool, settings.text_weight, arrays), rows)
        with progress("Clustering", kmeans.ROUNDS, "rounds") as advance:
            fit = clustering.fit(vectors, settings, self.compute, advance)
        arrays |= {"centroids": fit.centroids, "centre": fit.centre}
        files = self.writer.saved("clusters", {n: a for n, a in arrays.items() if a is not None})
        state = ClusterState(
            k=fit.k,
            samples=len(rows),
            fitted_on=fit.fitted_on,
            centred=fit.centre is not None,
            clusters=len(fit.centroids),
            ready=len(rows),
        )
        graph.record_state(self.writer, Cluster.name, state)
        self.writer.commit({"clusters": Column(files=files)})

    def grow(self, rows: Ints, ready: int) -> None:
        """Add a centroid for each new concept among the rows, after those that there are."""
        writer, column = self.writer, self.writer.now.column("clusters")
        state, files = writer.now.state(Cluster.name, ClusterState), column.files
        lately = min(state.joined, RECENT_ROWS)
        view = View(writer.now, slice(max(column.rows - lately, 0), column.rows))
        recent = view.rows[np.asarray(view.cluster.is_valid())]
        vectors, centroids = as_fitted(writer.now, np.concatenate([recent, rows]))
        new = growth.new_centroids(
            vectors, len(recent), centroids, state.samples / state.k, self.settings, self.compute
        )
        if len(new):
            files = files | writer.saved("clusters", {"centroids": np.vstack([centroids, new])})
        state = replace(state, joined=state.joined + len(rows), ready=ready)
        graph.record_state(writer, Cluster.name, state)
        writer.commit({"clusters": replace(column, files=files)})

    def assign(self, rows: Ints) -> None:
        writer, (vectors, centroids) = self.writer, as_fitted(self.writer.now, rows)
        with progress("Assigning", len(rows), "samples") as advance:
            start, found = 0, []
            for span, clusters in kmeans.assign(vectors, centroids, self.compute):
                found.append(clusters)
                if span.stop - start >= COMMIT_ROWS or span.stop == len(rows):
                    own, values = rows[start : span.stop], np.concatenate(found)
                    writer.commit({"clusters": writer.filled("clusters", own, values)})
                    start, found = span.stop, []
                advance(len(clusters))
        sizes = sum(sizes_of(part, len(centroids)) for part in writer.now.parts("clusters"))
        clustering.check_balance(np.asarray(sizes), self.settings.merge_cosine)


def as_fitted(pool: Snapshot, rows: Ints | None = None) -> tuple[UnitRows, Floats]:
    """These rows as the fit saw them, and the centroids."""
    column = pool.column("clusters")
    arrays = {name: pool.file(file).copy() for name, file in column.files.items()}
    matrix = _matrix(pool, pool.settings(Cluster.name, ClusterSettings).text_weight, arrays)
    return UnitRows(matrix, rows, arrays.get("centre")), arrays["centroids"]


def _matrix(pool: Snapshot, text_weight: float, arrays: dict[str, Floats | None]) -> Matrix:
    if not text_weight:
        return pool.array("image_vectors")
    images = UnitRows(pool.array("image_vectors"), centre=arrays.get("image_centre"))
    return Joint(
        images, UnitRows(FinalCaptionVectors(pool), centre=arrays.get("text_centre")), text_weight
    )
