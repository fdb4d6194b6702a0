"""Withdraw: erase some rows from the pool and from every plan, in one commit."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwise.errors import notice
from tailwise.stages.blocklist import Blocklist, erased
from tailwise.store import fields
from tailwise.store.checksums import DamagedFile
from tailwise.store.files import write_array, write_json
from tailwise.store.manifest import Column
from tailwise.store.stacked import overlaid
from tailwise.store.versions import all_versions, without_versions
from tailwise.store.view import View, scan
from tailwise.store.writer import Change, Writer

Ints = NDArray[np.int64]


def withdraw(writer: Writer, rows: Ints, blocklist: Blocklist) -> None:
    pool, eraser = writer.now, _Eraser(writer, rows)
    columns = {name: eraser.column(name, c) for name, c in pool.manifest.columns.items()}
    if (score := pool.column("score")).files and len(rows):  # an index may hold copies of vectors
        columns["score"] = replace(score, files={}, made_by=score.made_by | {"indexed": 0})
    if (cluster := pool.column("cluster")).files and len(rows):
        columns["cluster"] = _without_lone_centroids(writer, cluster, rows)

    columns["blocked"] = blocklist.column(writer, len(rows))
    plans, damaged = {name: dict(versions) for name, versions in pool.manifest.plans.items()}, []
    for version, file in all_versions(pool.manifest):
        name, _, number = version.partition("@")
        try:
            plans[name][number] = eraser.plan(name, file)
        except DamagedFile as error:
            damaged.append(version)
            cause = f"{error.path} is {error.fault}"
            notice(f"{version} is deleted, since nothing can be erased from it: {cause}.")
    writer.commit(columns, **without_versions(replace(pool.manifest, plans=plans), damaged))


class _Eraser:
    """A part that several plans pin is written again once, and they share the new one too."""

    def __init__(self, writer: Writer, rows: Ints) -> None:
        self._writer, self._rows = writer, rows
        recaptioned = np.asarray(writer.now.table("recaptions")["row"])
        self._recaptions = np.flatnonzero(np.isin(recaptioned, rows))
        self._new: dict[str, str] = {}

    def column(self, name: str, column: Column) -> Column:
        if name not in CHANGES:
            return column
        rows = self._recaptions if name in ("recaptions", "new_text") else self._rows
        starts = np.cumsum([0, *(part.rows for part in column.parts)])
        parts = []
        for part, start in zip(column.parts, starts, strict=False):
            if part.file not in self._new:
                own = rows[slice(*np.searchsorted(rows, [start, start + part.rows]))] - start
                (new,) = self._writer.changed(name, own, CHANGES[name], Column(parts=(part,))).parts
                self._new[part.file] = new.file
            parts.append(replace(part, file=self._new[part.file]))
        return replace(column, parts=tuple(parts))

    def plan(self, name: str, file: str) -> str:
        pool = self._writer.now
        record = pool.file(file)
        pins = {n: asdict(self.column(n, Column.from_json(c))) for n, c in record["pins"].items()}
        arrays = {n: pool.file(file) for n, file in record["arrays"].items()}
        gone = np.flatnonzero(np.isin(arrays["members"], self._rows))
        saved = write_array(pool.root, "plan-gone", np.union1d(gone, arrays.get("gone", gone)))
        changes = {"pins": pins, "arrays": record["arrays"] | {"gone": saved}}
        return write_json(pool.root, f"plan-{name}", record | changes)


def _zeroed(old: NDArray[Any], rows: Ints, _: Ints) -> NDArray[Any]:
    new = old.copy()
    new[rows] = 0
    return new


def _setting(**values: Any) -> Change:
    def change(old: pa.Table, rows: Ints, _: Ints) -> pa.Table:
        records = [record | values for record in old.take(rows).to_pylist()]
        return overlaid(old, rows, pa.Table.from_pylist(records, old.schema))

    return change


CHANGES: dict[str, Change] = {
    "samples": lambda old, rows, _: erased(old, rows),
    "fields": lambda old, rows, _: fields.replaced(old, rows, fields.blank(len(rows))),
    "fits": _setting(score=None, scores=[]),
    "recaptions": _setting(caption=""),
    "clean": lambda old, rows, _: _zeroed(old + 1, rows, rows) - 1,
    **dict.fromkeys(("image", "pair_image", "pair_text", "new_text"), _zeroed),
}


def _without_lone_centroids(writer: Writer, column: Column, rows: Ints) -> Column:
    """The centroid of a cluster of one is that sample's vector."""
    emptied = np.unique(View(writer.now, rows).numbers("cluster"))
    for view in scan(writer.now):
        others = ~np.isin(view.rows, rows) & ~view.withdrawn
        emptied = np.setdiff1d(emptied, np.append(view.numbers("cluster")[others], -1))
    centroids = _zeroed(writer.now.file(column.files["centroids"]), emptied, emptied)
    return replace(column, files=column.files | writer.saved("cluster", {"centroids": centroids}))
