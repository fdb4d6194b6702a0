"""Which given vector belongs to which row, and when that cannot be trusted."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.columns.rules import EncoderState
from tailwise.columns.stored import Values, mask
from tailwise.columns.view import NO_VECTOR, View, scan
from tailwise.errors import notice, require
from tailwise.sources import vector_files
from tailwise.sources.vector_files import VectorFile
from tailwise.sources.vector_set import FAULTS, Given
from tailwise.steps import ledger
from tailwise.steps.vector_names import common_form
from tailwise.store.snapshot import Snapshot
from tailwise.tasks import spans
from tailwise.vectors.same_model import SAME_COSINE, are_akin, are_same

PART_ROWS = 2**16
OLD_PROBES, NEW_PROBES, FEWEST_TWINS = 4096, 512, 4
ADD_KEYS = "Put a table of the same name beside it, with a column key, uid or filepath."

Ints = NDArray[np.int64]


def in_sources_order(pool: Snapshot, files: list[VectorFile]) -> list[VectorFile]:
    """Files that are named as the sources are follow those, since 10.tar may come before 2.tar."""
    paths = pool.lookup("sources")["path"].to_pylist()
    places = {Path(path).name.partition(".")[0]: number for number, path in enumerate(paths)}
    if len(places) < len(paths) or not all(file.image.path.stem in places for file in files):
        return files
    return sorted(files, key=lambda file: places[file.image.path.stem])


def match(pool: Snapshot, given: Given, same_model: bool) -> tuple[Ints, Ints]:
    """The rows that lack a vector, and the entry for each, or -1."""
    done, total = pool.column("image_vectors").rows, int(given.starts[-1])
    rows = np.concatenate([view.rows[_lacking(view)] for view in scan(pool)])
    holders = np.concatenate([view.rows[view.readable] for view in scan(pool)])
    twins = np.full(len(holders), -1)
    if not all(file.listing for file in given.files):
        _require_positions(pool, given, total)
        entries = (rows - (pool.rows - total)).clip(min=-1)
        twins = holders if total == pool.rows else twins
    else:
        ours, theirs = common_form(pool, _names(pool, given), rows)
        entries = _found(ours.take(rows), theirs)
        require(
            (entries >= 0).any() or not (rows >= done).any(),
            f"None of the {total:,} vectors of {given.files[0].image} is named like a new sample: "
            f"{theirs[0]} there, {ours[rows[-1]] if len(rows) else ''} in the pool. Give the new "
            "samples' own with --embeddings, or name the column with --key-field.",
        )
        reused = _leave_out_others(pool, given, ours, rows, entries)
        _require_unambiguous(pool, given, ours, theirs, rows[entries >= 0], entries[entries >= 0])
        twins = twins if reused else _found(ours.take(holders), theirs)
    if len(holders) and not same_model:
        _require_same_model(pool, given, holders, twins, entries)
    if not len(holders) and (spare := total - len(np.unique(entries[entries >= 0]))):
        notice(f"{spare:,} of the {total:,} given vectors belong to no usable sample of the pool.")
    return rows, entries


def _require_positions(pool: Snapshot, given: Given, total: int) -> None:
    column, where = pool.column("image_vectors"), given.files[0].image
    start = f"{where} has no keys beside it, so its {total:,} vectors would be joined by position"
    require(
        total == pool.rows
        or (
            total == pool.rows - column.rows
            and str(where) not in pool.state("embed", EncoderState).used
        ),
        f"{start} to {pool.rows - column.rows:,} new rows of {pool.rows:,}. {ADD_KEYS}",
    )
    view = View(pool, slice(pool.rows - total, None))
    sources = pool.lookup("sources").take(pc.unique(view.samples["source"])).to_pydict()
    if set(sources["kind"]) == {"vectors"}:
        return
    keys = view.samples["key"][:1000].filter(pc.equal(view.source[:1000], sources["path"][0]))
    stems = [Path(path).name.partition(".")[0] for path in sources["path"]]
    # 10.jpg may have come before 2.jpg or after it, when the vectors were made.
    orders = [keys.to_pylist()] if sources["kind"][0] == "folder" else []
    if stems != [file.image.path.stem for file in given.files]:
        orders.append(stems)
    require(
        ledger.is_in_order(pool)
        and all(sorted(names) == sorted(names, key=vector_files.natural) for names in orders),
        f"{start}, and the samples' order is in doubt, after --limit or with unpadded numbers in "
        f"their names. {ADD_KEYS}",
    )
    firsts = ", ".join(keys[:3].to_pylist())
    notice(f"{where} has no keys beside it, so it is joined by position: {firsts}, ...")


def _lacking(view: View) -> NDArray[np.bool_]:
    unjoined = pc.is_in(view.picture_problem, pa.array([NO_VECTOR, *FAULTS]))
    sound = mask(view.samples["problem"].is_null()) & ~view.retired
    return mask(sound & (~view.reached("image_vectors") | mask(unjoined)))


def _names(pool: Snapshot, given: Given) -> pa.Table:
    tables = [file.names(ledger.recorded(pool).key_field) for file in given.files]
    for file, table, count in zip(given.files, tables, np.diff(given.starts), strict=True):
        require(
            len(table) == count,
            f"{file.image} has {count:,} vectors, and {file.listing} has {len(table):,} rows. They "
            "must go row by row.",
        )
    return pa.concat_tables(tables, promote_options="default")


def _found(ours: Values, theirs: Values) -> Ints:
    return np.asarray(pc.index_in(ours, theirs, skip_nulls=True).fill_null(-1)).astype(np.int64)


def _unlike(pool: Snapshot, names: Values, rows: Ints, among: Ints) -> NDArray[np.bool_]:
    """For each row, whether its name stands for several pictures `among` these rows."""
    view = View(pool, among)
    pictures = np.asarray(view.samples["length"]) << 32 | np.asarray(view.samples["stamp"])
    pictures = pa.array(np.where(pictures, pictures, -among), mask=view.retired & (pictures == 0))
    groups = pa.table({"name": names.take(among), "picture": pictures}).group_by("name")
    ends = groups.aggregate([("picture", "min"), ("picture", "max")])
    shared = ends["name"].filter(pc.not_equal(ends["picture_min"], ends["picture_max"]))
    return mask(pc.is_in(names.take(rows), shared, skip_nulls=True))


def _leave_out_others(
    pool: Snapshot, given: Given, names: Values, rows: Ints, entries: Ints
) -> bool:
    """Two downloads use the same keys, so a vector under such a key goes only to the sources that
    its files served before, or, from a new file, to a new source. The result is whether any do.
    """
    state, pattern = pool.state("embed", EncoderState), pool.step("embed").settings["embeddings"]
    if not state.served:
        return False
    owners = pool.samples["source"]
    sound = np.flatnonzero(pool.samples["problem"].is_null())
    contested = _unlike(pool, names, rows, sound) & (entries >= 0)
    if not contested.any():
        return False
    known = np.array([state.used.get(str(f.image)) == f.fingerprint for f in given.files])
    known = known[np.searchsorted(given.starts, entries.clip(min=0), "right") - 1]
    sources = np.asarray(owners)[rows]
    its_own = np.isin(sources, state.served.get(pattern, []))
    unserved = ~np.isin(sources, [n for some in state.served.values() for n in some])
    within = pc.binary_join_element_wise(owners.cast(names.type), names, pa.scalar(" ", names.type))
    replaced = _unlike(pool, within, rows, sound)  # its picture changed, and its vector did not
    entries[contested & ~np.where(known, its_own & ~replaced, its_own | unserved)] = -1
    return True


def _require_unambiguous(
    pool: Snapshot, given: Given, ours: Values, theirs: Values, joined: Ints, found: Ints
) -> None:
    clashes = ours.take(joined[_unlike(pool, ours, joined, joined)])
    firsts = _found(theirs, theirs)
    repeats = np.flatnonzero((firsts != np.arange(len(firsts))) & np.isin(firsts, found))
    for some in (repeats[span] for span in spans(0, len(repeats), PART_ROWS)):
        cosines = np.einsum("ij,ij->i", given.unit(some)[0], given.unit(firsts[some])[0])
        clashes = clashes or theirs.take(some[(cosines < SAME_COSINE) & (cosines != 0)])
    require(
        not clashes,
        f"The key {clashes[0] if clashes else ''} and others belong to several pictures, so their "
        "vectors cannot be told apart. List the vectors by uid or whole path, or start a new pool "
        "and curate each download with its own --embeddings, one after another.",
    )


def _require_same_model(
    pool: Snapshot, given: Given, holders: Ints, twins: Ints, entries: Ints
) -> None:
    """`twins` has the entry, if any, of each row that holds a vector."""

    def some(values: Ints, count: int) -> Ints:
        return values[:: -(-len(values) // count)]

    stored = pool.array("image_vectors")
    if np.sum(twins >= 0) >= FEWEST_TWINS:
        both = some(np.flatnonzero(twins >= 0), NEW_PROBES)
        same = are_same(stored[holders[both]].astype("f"), given.unit(twins[both])[0])
        sign = "they differ for the same pictures"
    elif (entries >= 0).any():
        new = given.unit(some(entries[entries >= 0], NEW_PROBES))[0]
        same = are_akin(stored[some(holders, OLD_PROBES)].astype("f"), new)
        sign = "they lie no nearer to those than chance has it"
    else:
        return
    require(
        same,
        f"The vectors of {given.files[0].image} seem to come from another model or resolution than "
        f"the pool's: {sign}. --rebuild replaces all vectors with these; --same-model says that "
        "they may be mixed.",
    )
