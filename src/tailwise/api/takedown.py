"""Finding the rows that a takedown names, with every copy of their pictures."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise import remote
from tailwise.columns import metadata, uids
from tailwise.columns.schemas import stored_table
from tailwise.columns.table import sources_named, table
from tailwise.columns.view import View, scan
from tailwise.errors import TailwiseError, notice, require
from tailwise.exports import log
from tailwise.options import POOL, Option, PoolFolder
from tailwise.progress import progress
from tailwise.sources.delimited import lines_of
from tailwise.sources.picture_bytes import read_ahead, read_pictures
from tailwise.sources.settings import Mistaken
from tailwise.steps.blocklist import NAMING_FIELDS, Blocklist, digest
from tailwise.steps.withdraw import withdraw as erase
from tailwise.store.files import REPORT
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import writing
from tailwise.tasks import spans

Names = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Ints = NDArray[np.int64]

COLUMNS = {"key": ["key"], "uid": ["uid"], "url": ["url", "image_url"], "hash": ["sha256", "md5"]}
HASHES = {64: "sha256", 32: "md5"}
BATCH, SHOWN = 2**14, 10


def _names(text: str) -> Option:
    return Option(text, "NAME|@FILE", repeated=True)


def withdraw(
    pool: PoolFolder = POOL,
    *,
    key: Annotated[Names | None, _names("A sample's key.")] = None,
    uid: Annotated[Names | None, _names("Its field uid.")] = None,
    url: Annotated[Names | None, _names("Its field url.")] = None,
    hash: Annotated[Names | None, _names("Its picture's SHA-256 or MD5.")] = None,
    source: Annotated[
        Names | None, _names("A whole source, or where to look for the other names.")
    ] = None,
    dry_run: Annotated[bool, Option("Only say what would go.")] = False,
) -> dict[str, Any]:
    """Erase samples for good, from the pool and all its plans. The result says which.

    "@FILE" stands for the lines of a file. `source` says where to look for the others; alone, it
    is withdrawn whole.
    """
    named = {"key": key, "uid": uid, "url": url, "hash": hash, "source": source}
    asked = {kind: _listed(kind, names) for kind, names in named.items() if names is not None}
    require(asked, "Name what to withdraw: --key, --uid, --url, --hash or --source.")
    places = asked.pop("source", [])
    with writing(Path(pool).expanduser()) as writer:
        now, blocklist = writer.now, Blocklist(writer.now)
        sources = [number for place in places for number in sources_named(now, place)]
        chosen = _chosen(now, asked, sources, blocklist)
        if not asked:
            blocklist.digests.update(digest("source", number) for number in sources)
            paths = now.lookup("sources")["path"].take(sources).to_pylist()
            for folder in (remote.place(place).resolve() for place in places):
                if any(remote.is_within(path, folder) for path in paths):
                    blocklist.digests.add(digest("folder", folder))
        if not places:  # a URL or a hash that the pool lacks may still arrive
            names = [*asked.get("url", []), *map(str.lower, asked.get("hash", []))]
            blocklist.digests.update(digest("name", name) for name in names)
        for view in _views(now, chosen[~View(now, chosen).withdrawn]):
            blocklist.enlist(_with_fields(view), read_pictures(view))
        found = (
            v.rows[blocklist.matches(_with_fields(v), now.roots) & ~v.withdrawn] for v in scan(now)
        )
        rows = np.concatenate([np.empty(0, np.int64), *found])
        result = {
            "withdrawn": len(rows),
            "copies": len(np.setdiff1d(rows, chosen)),
            "dry_run": dry_run,
            "examples": table(now, ["row", "key", "source"], rows[:SHOWN]).to_pylist(),
        }
        if not dry_run:
            erase(writer, rows, blocklist)
            for report in now.root.glob(f"*{REPORT}*"):  # with any draft
                report.unlink(missing_ok=True)
            for view in scan(writer.now):  # all, in case an earlier run was killed here
                blocklist.wipe(read_pictures(View(writer.now, view.rows[view.withdrawn])))
        # An export that begins after this look at the notes already lacks the samples.
        return result | {"exports": log.holding(writer.now, rows)}


def _listed(kind: str, names: Names) -> list[str]:
    listed: list[str] = []
    for name in map(str, [names] if isinstance(names, str | os.PathLike | int) else names):
        try:
            listed += lines_of(Path(name[1:]).expanduser()) if name.startswith("@") else [name]
        except (Mistaken, OSError) as error:
            raise TailwiseError(f"The list {name[1:]} cannot be used: {error}.") from None
    listed = list(dict.fromkeys(filter(None, (name.strip().strip('"') for name in listed))))
    require(listed, f"--{kind} names nothing: it is empty, or its file is. Nothing was changed.")
    return listed


def _views(pool: Snapshot, rows: Ints) -> Iterable[View]:
    return (View(pool, rows[span]) for span in spans(0, len(rows), BATCH))


def _with_fields(view: View) -> pa.Table:
    samples, types = view.samples, metadata.types(view.pool)
    for name in types.keys() & NAMING_FIELDS:
        values = metadata.read(view.pool, name, types[name], view.rows).cast(pa.large_string())
        samples = samples.append_column(f"{name}:text", values)
    return samples


def _chosen(
    pool: Snapshot, asked: dict[str, list[str]], sources: list[int], blocklist: Blocklist
) -> Ints:
    owners = np.asarray(pool.samples["source"])
    within = np.isin(owners, sources) if sources else np.ones(len(owners), bool)
    chosen, unknown = within & (not asked), []
    # Where keys are positions, a key names the sample that has it now, and no earlier one.
    retired = np.asarray(stored_table(pool, "retired")["row"])
    outdated = retired[np.isin(owners[retired], list(blocklist.positional_sources))]
    for kind, names in asked.items():
        form: Callable[[Any], Any] = uids.parsed if kind in ("uid", "hash") else lambda x: x
        lowered = [name.lower() for name in names] if kind == "hash" else names
        wanted = left = form(pa.array(lowered, pa.large_string()))
        known = [n for n in COLUMNS[kind] if n == "key" or n in metadata.types(pool)]
        if kind == "uid" and not known:
            known = ["key"]
        for name in known:
            own = form(table(pool, name, None)[name].cast(pa.large_string()))
            hits = np.asarray(pc.is_in(own, wanted)) & within
            if name == "key":
                hits[outdated] = False
            if kind in ("key", "uid") and not sources:
                _require_one_source(pool, kind, own.filter(hits), owners[hits])
            chosen, left = chosen | hits, left.filter(pc.invert(pc.is_in(left, own.filter(hits))))
        rest = {name for name in left.to_pylist() if digest("name", name) not in blocklist.digests}
        if kind == "hash" and rest:
            hashed = _hashed(pool, rest, np.flatnonzero(within))
            chosen[list(hashed)], rest = True, rest - set(hashed.values())
        unknown += [f"{kind} {name!r}" for name in sorted(rest)]
    if unknown:
        message = f"{len(unknown):,} of the names are not in the pool, such as {unknown[0]}."
        require(
            len(unknown) < sum(map(len, asked.values())) or chosen.any(),
            f"{message} Nothing was changed.",
        )
        notice(message)
    return np.flatnonzero(chosen)


def _require_one_source(pool: Snapshot, kind: str, keys: pa.ChunkedArray, owners: Ints) -> None:
    """A key, or a uid such as 17, means nothing outside its own data set."""
    places = pa.table({"key": keys, "source": owners})
    if kind == "uid":
        places = places.filter(pc.invert(uids.are_digits(keys)))
    places = places.group_by("key").aggregate([("source", "distinct")])
    for record in places.filter(pc.greater(pc.list_value_length(places["source_distinct"]), 1))[
        :1
    ].to_pylist():
        paths = pool.lookup("sources")["path"].take(record["source_distinct"][:2]).to_pylist()
        raise TailwiseError(
            f"The {kind} {record['key']!r} is in several sources, such as {' and '.join(paths)}. "
            "Say which with --source. Nothing was changed."
        )


def _hashed(pool: Snapshot, hashes: set[str], rows: Ints) -> dict[int, str]:
    """Those of the rows whose pictures have these hashes. Each one's picture is read."""
    for text in hashes:
        require(
            re.fullmatch("[0-9a-f]+", text) and len(text) in HASHES,
            f"{text!r} is no SHA-256 or MD5. Give its 64 or 32 hexadecimal digits.",
        )
    found: dict[int, str] = {}
    kinds, unread = {HASHES[len(text)] for text in hashes}, 0
    with progress("Hashing", len(rows), "pictures") as advance:
        for view in _views(pool, rows):
            for row, picture, retired in zip(
                view.rows.tolist(), read_ahead(read_pictures(view)), view.retired, strict=True
            ):
                unread += (sound := bool(picture.length and not (picture.problem or retired)))
                with suppress(TailwiseError):
                    data, unread = picture(), unread - sound
                    own = {hashlib.new(kind, data).hexdigest() for kind in kinds}
                    found.update((row, text) for text in own & hashes)
            advance(len(view.rows))
    if unread:
        notice(f"{unread:,} pictures could not be read, so their hashes were not compared.")
    return found
