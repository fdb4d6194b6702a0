"""Where the pictures of a table's rows lie: in files, inside it, or nowhere."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.columns.stored import Values
from tailwise.remote import URL
from tailwise.sources import parquet, paths, roles
from tailwise.sources.held_out import HeldOut
from tailwise.sources.sample import (
    MAX_PICTURE_BYTES,
    Sample,
    each_file,
    read_start,
    to_table,
)
from tailwise.sources.settings import Context, Mistaken
from tailwise.sources.unpacking import Unpacked

PROBES = 200
ONLY_URLS = (
    "lists URLs, not pictures. Download them with img2dataset and name its folder, or give their "
    "vectors with --embeddings"
)


class Located(NamedTuple):
    """A sample for each row, and the column that they came from.

    `held_out` stands for the guarded pictures inside the table, which are not copied.
    """

    samples: pa.Table
    column: str | None
    root: str | None
    in_files: bool = False
    held_out: Sequence[HeldOut] = ()


class LeftOut(NamedTuple):
    """By a column `split`: the rows that stay out, and those whose copies must stay out too."""

    unwanted: NDArray[np.bool_]
    guarded: NDArray[np.bool_]


def locate(path: Path, table: pa.Table, left_out: LeftOut, context: Context) -> Located:
    settings, names, inside = context.settings, table.column_names, None
    if path.suffix.lower() == ".parquet":
        with parquet.opened(path) as file:
            inside = parquet.picture_column(file.schema_arrow, settings.image_field)
    context.require_fields([*names, *filter(None, [inside and inside.lower()])])
    key = roles.column_for(names, settings.key_field, roles.KEYS)
    keys = roles.blank_as_null(roles.texts(table[key])) if key else None
    if inside:
        unpacked, held_out = Unpacked(context.pool), list[HeldOut]()
        samples = _batched(_copied(path, inside, keys, left_out, unpacked, held_out, context))
        return Located(samples, inside, unpacked.finish(), held_out=held_out)
    if not len(table):
        raise OSError("it has no rows")
    column = roles.column_for(names, settings.image_field, roles.PICTURES)
    files = _files(table[column]) if column else None
    if files and (finder := _finder(path, files, context)):
        return Located(_found(files, finder), column, finder.root, in_files=True)
    if not context.bare:
        raise Mistaken(_no_pictures(names))
    return Located(
        bare(keys if settings.key_field or not files else files, len(table)), column, None
    )


def _files(column: Values) -> Values:
    """With forward slashes, and without the #0 that numbers Flickr8k's captions."""
    names = pc.replace_substring(roles.texts(column), "\\", "/")
    return roles.blank_as_null(pc.replace_substring_regex(names, r"(\.\w+)#\d+$", r"\1"))


def _finder(path: Path, files: Values, context: Context) -> paths.Finder | None:
    named = files.drop_null()
    probes = named.take(
        np.unique(np.arange(PROBES) * len(named) // PROBES)[: len(named)]
    ).to_pylist()
    finder = paths.find_root(path, probes, context) if probes else None
    if finder or not probes or (context.bare and "images" not in context.typed):
        return finder
    place = (
        context.settings.images_root if "images" in context.typed else context.folder or path.parent
    )
    raise Mistaken(
        ONLY_URLS
        if URL.match(probes[0])
        else f"names pictures such as {probes[0]!r}, and none of {len(probes)} tried is found from "
        f"{place}. Give the folder that those paths start in with --images"
    )


def _no_pictures(names: list[str]) -> str:
    if roles.column_for(names, None, roles.URLS):
        return ONLY_URLS
    return (
        f"has no column of pictures. It has: {', '.join(n for n in names[:40] if n.isprintable())}"
        ". Name one with --image-field, or give the samples' vectors with --embeddings"
    )


def _batched(samples: Iterable[Sample]) -> pa.Table:
    some = iter(samples)
    batches = iter(lambda: list(islice(some, 2**15)), [])
    return pa.concat_tables([to_table([]), *map(to_table, batches)])


def _found(files: Values, finder: paths.Finder) -> pa.Table:
    """A line for each row. Each file is looked for once."""
    distinct, blank = pc.unique(files.drop_null()), np.flatnonzero(files.is_null())
    names = (
        name
        for start in range(0, len(distinct), 2**15)
        for name in distinct[start:][: 2**15].to_pylist()
    )
    lacking = (Sample(f"row {row + 1}", problem="no picture") for row in blank)
    places = np.asarray(pc.index_in(files, distinct).fill_null(0)).copy()
    places[blank] = len(distinct) + np.arange(len(blank))
    found = each_file(finder.sample, names, finder.root)
    return pa.concat_tables([_batched(found), _batched(lacking)]).take(places)


def _copied(
    path: Path,
    column: str,
    keys: Values | None,
    left_out: LeftOut,
    unpacked: Unpacked,
    held_out: list[HeldOut],
    context: Context,
) -> Iterator[Sample]:
    finder = paths.Finder(context.settings.images_root or context.folder or str(path.parent))
    for row, (data, file) in enumerate(parquet.pictures(path, column)):
        sample = Sample((keys and keys[row].as_py()) or file or str(row))
        if left_out.unwanted[row : row + 1].any():
            if data and left_out.guarded[row]:
                held_out.append(HeldOut.of(data))
            yield sample
        elif data is not None:
            yield unpacked.add(data, sample)
        elif not file or (found := finder.sample(file)).problem:
            yield sample._replace(problem=found.problem if file else "no picture")
        else:
            yield unpacked.add(
                read_start(os.path.join(finder.root, found.key), MAX_PICTURE_BYTES), sample
            )


def bare(keys: Values | None, count: int) -> pa.Table:
    numbers = pa.array(np.arange(count)).cast(pa.string())
    samples = to_table([Sample("")]).take(np.zeros(count, np.int64))
    return samples.set_column(0, "key", pc.coalesce(keys, numbers) if keys else numbers)
