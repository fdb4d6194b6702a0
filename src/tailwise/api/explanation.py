"""All that a pool knows about one sample, as plain data."""

import os
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tailwise.columns import user
from tailwise.columns.table import sources_named, table
from tailwise.columns.view import View, scan
from tailwise.errors import TailwiseError, require
from tailwise.store.files import EXCLUDED_FOLDER
from tailwise.store.snapshot import Snapshot
from tailwise.versions.saved_plan import SavedPlan, newest_plans

MOST_ROWS = 20
BRIEF = ["key", "source", "caption", "label_name"]


def explain(pool: Snapshot, key: str, source: str | None) -> list[dict[str, Any]]:
    """One record for each row with this key. `source` is a source's path, or the end of one."""
    require(pool.rows, f"{pool.root} has no samples.")
    keys = pool.samples["key"]
    rows = np.flatnonzero(pc.equal(keys, key))
    if not len(rows):
        near = keys.filter(pc.match_substring(keys, os.path.splitext(key)[0], ignore_case=True))
        like = ", ".join(repr(k) for k in (near if len(near) else keys)[:3].to_pylist())
        raise TailwiseError(
            f"{pool.root} has no sample with the key {key!r}. It has keys like {like}."
        )
    paths = View(pool, rows).source.to_pylist()
    if source:
        within = np.isin(View(pool, rows).samples["source"], sources_named(pool, source))
        require(any(within), f"{key!r} is not in {source}. It is in {paths[0]}.")
        rows = rows[within]
    require(
        len(rows) <= MOST_ROWS or source,
        f"{len(rows):,} samples have the key {key!r}. Choose a --source, such as {paths[0]}.",
    )
    plans = list(newest_plans(pool, follows_drops=True)[0].values())
    for plan in plans:
        plan.refresh()
    return [_record(pool, int(row), plans) for row in rows]


def _record(pool: Snapshot, row: int, plans: list[SavedPlan]) -> dict[str, Any]:
    view = View(pool, [row])
    (record,) = table(pool, None, [row]).to_pylist()
    own = {name: record.pop(name) for name in user.names(pool)}
    near, cosines = (
        view.field("gains", n, view.arrival)[0].as_py() for n in ("neighbours", "cosines")
    )
    cluster, original = record["cluster"], record["duplicate_of"]
    match = None
    if view.excluded[0]:
        place, cosine = (view.field("matches", name)[0].as_py() for name in ("row", "cosine"))
        match = _brief(Snapshot.open(pool.root / EXCLUDED_FOLDER), place) | {"cosine": cosine}
    return {
        "row": row,
        **record,
        "original_label_name": view.name_of(view.samples["label"])[0].as_py(),
        "delta": view.rules.delta,
        "own_columns": own,
        "arrival": int(view.arrival[0]) if view.arrival[0] >= 0 else None,
        "neighbours": [
            _brief(pool, other) | {"cosine": cosine}
            for other, cosine in zip(near or [], cosines or [], strict=True)
        ],
        "original": None if original is None else _brief(pool, original),
        "excluded_match": match,
        "cluster_size": None if cluster is None else _cluster_size(pool, cluster),
        "rates": {plan.version: plan.rate(row) for plan in plans},
    }


def _brief(pool: Snapshot, row: int) -> dict[str, Any]:
    return {"row": row, **table(pool, BRIEF, [row]).to_pylist()[0]}


def _cluster_size(pool: Snapshot, cluster: int) -> int:
    members = (view.rows[view.numbers("clusters") == cluster] for view in scan(pool))
    return sum(int(np.sum(~View(pool, rows).dropped)) for rows in members)
