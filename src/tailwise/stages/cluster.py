"""Cluster: fit and merge centroids, then give each row the number of its nearest."""

from dataclasses import asdict, replace

import numpy as np

from tailwise.errors import notice, require
from tailwise.progress import progress
from tailwise.store.files import write_array
from tailwise.store.manifest import Column, Part
from tailwise.store.snapshot import Snapshot
from tailwise.store.table import scan
from tailwise.store.writer import Writer
from tailwise.tasks import Map, local_map
from tailwise.vectors.settings import MEMORY_GIB, ClusterSettings, default_k


def recorded(pool: Snapshot) -> ClusterSettings:
    return ClusterSettings(**pool.column("cluster").made_by.get("settings", {}))


def is_finished(pool: Snapshot) -> bool:
    column = pool.column("cluster")
    return bool(column.parts) and column.rows == column.made_by["inputs"]["image"]


def _with_k(settings: ClusterSettings, fitted: Column) -> ClusterSettings:
    k = settings.clusters or default_k(fitted.made_by["fit"]["samples"])
    return replace(settings, clusters=k)


def cluster(
    writer: Writer,
    settings: ClusterSettings,
    *,
    device: str | None = None,
    memory: float | None = None,
    run: Map = local_map,
) -> None:
    pool, column = writer.now, writer.now.column("cluster")
    inputs = pool.extent("image")
    require(inputs["image"], f"{pool.root} has no vectors. Run `tailwise embed` first.")
    fitted = False
    if column.files and inputs == column.made_by["inputs"]:
        fitted = _with_k(settings, column) == _with_k(recorded(pool), column)
    if fitted and is_finished(pool):
        return

    from tailwise.vectors import clustering, kmeans  # torch takes over a second
    from tailwise.vectors.rows import UnitRows

    dropped = np.concatenate([view.dropped for view in scan(pool)])[: inputs["image"]]
    require(
        not dropped.all(),
        f"All samples in {pool.root} are dropped. `tailwise status` gives the reasons.",
    )
    compute = kmeans.Compute(device=device, memory=memory or MEMORY_GIB, run=run)
    if not fitted:
        rows = UnitRows(pool.array("image"), np.flatnonzero(~dropped))
        suited = default_k(len(rows))
        k = settings.clusters or suited
        if suited > 2 * k and settings.clusters == recorded(pool).clusters:
            notice(
                f"The pool keeps its k of {k:,}, though about {suited:,} suits {len(rows):,} "
                "samples. `tailwise cluster --clusters auto` chooses k afresh."
            )
        with progress("Clustering", kmeans.ROUNDS, "rounds") as advance:
            fit = clustering.fit(rows, settings, compute, advance)
        # A k derived from a quick look, or from the rows embedded so far, would be too small.
        if inputs["image"] == pool.rows and not pool.is_quick_look:
            settings = replace(settings, clusters=k)
        found = {"centroids": fit.centroids, "centre": fit.centre}
        facts = {"k": fit.k, "samples": len(rows), "fitted_on": fit.fitted_on}
        facts["centred"] = fit.centre is not None
        column = Column(
            made_by={"settings": asdict(settings), "inputs": inputs, "fit": facts},
            files={n: write_array(pool.root, n, a) for n, a in found.items() if a is not None},
        )
        writer.commit({"cluster": column})

    arrays = {name: pool.file(file).copy() for name, file in column.files.items()}
    rows = UnitRows(pool.array("image"), centre=arrays.get("centre"))
    with progress("Assigning", len(rows), "samples", column.rows) as advance:
        for span, clusters in kmeans.assign(rows, arrays["centroids"], compute, start=column.rows):
            clusters[dropped[span]] = -1
            part = Part(write_array(pool.root, "cluster", clusters), len(clusters))
            writer.commit({"cluster": writer.extended("cluster", part)})
            advance(part.rows)
    clustering.check_balance(np.asarray(writer.now.array("cluster")), settings.merge)
