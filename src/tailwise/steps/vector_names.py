"""Names for the pool's rows and for given vectors, in a form that the two share."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.columns import uids
from tailwise.columns.stored import Values
from tailwise.images.decode import SUFFIXES
from tailwise.store.snapshot import Snapshot

PROBES = 1000


def common_form(pool: Snapshot, names: pa.Table, rows: NDArray[np.int64]) -> tuple[Values, Values]:
    """A name for each pool row, and one for each vector, in the form that joins most of `rows`.

    Vectors may be named by uid, by key, or by a path that began elsewhere.
    """
    best, most = (pool.samples["key"], pa.nulls(len(names), pa.string())), 0
    for ours, theirs in _forms(pool, names):
        joined = pc.sum(pc.is_in(ours.take(rows), theirs, skip_nulls=True)).as_py() or 0
        if joined > most or not pc.count(best[1]).as_py():
            best, most = (ours, theirs), joined
        if most == len(rows):
            break
    return best


def _forms(pool: Snapshot, names: pa.Table) -> Iterator[tuple[Values, Values]]:
    keys = pool.samples["key"]
    if "uid" in names.column_names and uids.has_field(pool):
        yield uids.of_rows(pool, slice(None)), uids.parsed(names["uid"])
    for own in (names[role] for role in ("key", "path") if role in names.column_names):
        yield keys, own
        yield _whole_paths(pool), (paths := pc.replace_substring(own, "\\", "/"))
        yield _tails(keys, paths)
        yield _tails(_stems(keys), _stems(paths))


def _stems(paths: Values) -> Values:
    return pc.replace_substring_regex(paths, rf"(?i)\.({'|'.join(SUFFIXES)})$", "")


def _whole_paths(pool: Snapshot) -> Values:
    samples = pool.samples
    return pc.binary_join_element_wise(
        pa.array(pool.roots).take(samples["source"]), samples["key"], "/"
    )


def _tails(keys: Values, paths: Values) -> tuple[Values, Values]:
    """Without the first folders of the paths: as few as lets some of them be keys."""
    probes = paths.take(np.arange(PROBES) * len(paths) // PROBES)
    depth = pc.max(pc.count_substring(probes, "/")).as_py() or 0
    starts = [f"^([^/]*/){{{count}}}" for count in range(min(depth, 64) + 1)]
    found = [
        pc.count_distinct(keys.filter(pc.is_in(keys, _without(probes, start)))).as_py()
        for start in starts
    ]
    return keys, _without(paths, starts[np.argmax(found)])


def _without(paths: Values, start: str) -> Values:
    return pc.replace_substring_regex(paths, start, "", max_replacements=1)
