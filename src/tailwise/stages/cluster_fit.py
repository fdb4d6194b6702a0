"""The cluster stage's work on the vectors. Each step commits what it found."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tailwise.errors import notice
from tailwise.plans.grouping import sizes_of
from tailwise.progress import progress
from tailwise.store.checksums import checksum_in
from tailwise.store.manifest import Column
from tailwise.store.snapshot import Snapshot
from tailwise.store.texts import Texts
from tailwise.store.view import View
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
    compute: Compute

    def fit(
        self, rows: Ints, settings: ClusterSettings, facts: dict[str, Any], *, kept_k: bool
    ) -> None:
        pool, suited = self.writer.now, default_k(len(rows))
        if kept_k and settings.clusters and suited > 2 * settings.clusters:
            notice(
                f"The pool keeps its k of {settings.clusters:,}, though about {suited:,} suits "
                f"{len(rows):,} samples. `tailwise cluster --clusters auto` chooses k afresh."
            )
        arrays: dict[str, Floats | None] = {}
        if settings.text_weight:
            for name, matrix in ("image", pool.array("image")), ("text", Texts(pool)):
                arrays[f"{name}_centre"] = clustering.shared_direction(
                    UnitRows(matrix, rows), settings.cluster_seed
                )
        vectors = UnitRows(_matrix(pool, settings.text_weight, arrays), rows)
        with progress("Clustering", kmeans.ROUNDS, "rounds") as advance:
            fit = clustering.fit(vectors, settings, self.compute, advance)
        arrays |= {"centroids": fit.centroids, "centre": fit.centre}
        about = {"k": fit.k, "samples": len(rows), "fitted_on": fit.fitted_on}
        about |= {"centred": fit.centre is not None, "clusters": len(fit.centroids)}
        files = self.writer.saved("cluster", {n: a for n, a in arrays.items() if a is not None})
        made_by = facts | {"fit": about, "fit_id": checksum_in(files["centroids"]), "joined": 0}
        self.writer.commit({"cluster": Column(made_by=made_by, files=files)})

    def grow(self, rows: Ints, settings: ClusterSettings, facts: dict[str, Any]) -> None:
        """Add a centroid for each new concept among the rows, after those that there are."""
        column = self.writer.now.column("cluster")
        fit, files = column.made_by["fit"], column.files
        lately = min(column.made_by["joined"], RECENT_ROWS)
        view = View(self.writer.now, slice(max(column.rows - lately, 0), column.rows))
        recent = view.rows[np.asarray(view.cluster.is_valid())]
        vectors, centroids = as_fitted(self.writer.now, np.concatenate([recent, rows]))
        per_centroid = fit["samples"] / fit["k"]
        new = growth.new_centroids(
            vectors, len(recent), centroids, per_centroid, settings, self.compute
        )
        if len(new):
            files = files | self.writer.saved("cluster", {"centroids": np.vstack([centroids, new])})
        made_by = column.made_by | facts | {"joined": column.made_by["joined"] + len(rows)}
        self.writer.commit({"cluster": replace(column, made_by=made_by, files=files)})

    def assign(self, rows: Ints) -> None:
        writer, (vectors, centroids) = self.writer, as_fitted(self.writer.now, rows)
        with progress("Assigning", len(rows), "samples") as advance:
            start, found = 0, []
            for span, clusters in kmeans.assign(vectors, centroids, self.compute):
                found.append(clusters)
                if span.stop - start >= COMMIT_ROWS or span.stop == len(rows):
                    own, values = rows[start : span.stop], np.concatenate(found)
                    writer.commit({"cluster": writer.filled("cluster", own, values)})
                    start, found = span.stop, []
                advance(len(clusters))
        column = writer.now.column("cluster")
        writer.commit({"cluster": replace(column, made_by=column.made_by | {"finished": True})})
        merge = column.made_by["settings"]["merge"]
        parts = writer.now.array("cluster").parts
        sizes = sum(sizes_of(part, len(centroids)) for part in parts)
        clustering.check_balance(np.asarray(sizes), merge)


def as_fitted(pool: Snapshot, rows: Ints | None = None) -> tuple[UnitRows, Floats]:
    """These rows as the fit saw them, and the centroids."""
    column = pool.column("cluster")
    arrays = {name: pool.file(file).copy() for name, file in column.files.items()}
    matrix = _matrix(pool, column.made_by["settings"]["text_weight"], arrays)
    return UnitRows(matrix, rows, arrays.get("centre")), arrays["centroids"]


def _matrix(pool: Snapshot, text_weight: float, arrays: dict[str, Floats | None]) -> Matrix:
    if not text_weight:
        return pool.array("image")
    images = UnitRows(pool.array("image"), centre=arrays.get("image_centre"))
    return Joint(images, UnitRows(Texts(pool), centre=arrays.get("text_centre")), text_weight)
