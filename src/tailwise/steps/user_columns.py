"""What attaching and computing share: the names, types and storing of a user's columns."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.columns import metadata, user
from tailwise.columns.table import COLUMNS, METADATA_PREFIX, RESERVED
from tailwise.errors import TailwiseError, require
from tailwise.graph import Ints
from tailwise.store.files import write_part
from tailwise.store.manifest import Column, Part
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import overlaid
from tailwise.store.writer import Writer

MOST_COLUMNS, LONGEST_NAME = 1024, 200
PICTURE = "picture"
VECTORS = {"image_vector": "image", "text_vector": "text", "pair_image_vector": "pair_image"}


def is_taken(pool: Snapshot, name: str) -> bool:
    """Giving a name to a user's column must not change what an earlier filter means by it."""
    return name not in user.names(pool) and (
        name in (*COLUMNS, *RESERVED, PICTURE, *VECTORS, *metadata.types(pool))
        or name.startswith(METADATA_PREFIX)
    )


def checked_names(pool: Snapshot, names: list[Any]) -> list[str]:
    """In lower case, as all columns are."""
    for name in names:
        require(
            isinstance(name, str) and name.isprintable() and 0 < len(name.strip()) <= LONGEST_NAME,
            f"A column cannot be named {name!r}. Use 1 to {LONGEST_NAME} characters of text.",
        )
        require(
            not is_taken(pool, name.strip().lower()),
            f"The pool has a column {name!r} of its own. Choose another name, such as my_{name}.",
        )
    lowered = [name.strip().lower() for name in names]
    require(len({*lowered}) == len(lowered), f"The names {names} differ only in letter case.")
    require(
        len({*lowered, *user.names(pool)}) <= MOST_COLUMNS,
        f"A pool takes up to {MOST_COLUMNS:,} columns from its users. Give numbers that belong "
        "together as one array of shape (rows, width).",
    )
    return lowered


def as_arrow(name: str, values: Any, type_: pa.DataType | None = None) -> pa.Array:
    """From a list, an array, a tensor or a series. NaN is a missing value."""
    if hasattr(values, "detach"):  # a tensor, which may be on a GPU or in bfloat16
        values = values.detach().cpu()
        values = (
            values.float() if values.dtype.is_floating_point and values.itemsize < 4 else values
        )
        values = values.numpy()
    try:
        require(not isinstance(values, str | bytes | dict | set), f"it is {values!r:.40}")
        array = _array(values)
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        array = array.cast(type_ or _stored_type(array.type))
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        wanted = f"one {type_} value" if type_ else "one number, truth value, text or vector"
        raise TailwiseError(
            f"The column {name} cannot be stored: {str(error).rstrip('.')}. Give {wanted} for each "
            "row."
        ) from None
    return pc.if_else(pc.is_nan(array), None, array) if pa.types.is_floating(array.type) else array


def _array(values: Any) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return pa.chunked_array(values).combine_chunks()
    if not isinstance(values, np.ndarray) or values.ndim != 2:
        return pa.array(values, from_pandas=True)
    flat = pa.array(values.ravel())
    return (
        flat if values.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
    )


def _stored_type(type_: pa.DataType) -> pa.DataType:
    """Filters and exports take these."""
    if type_ in (pa.string(), pa.large_string(), pa.string_view()) or pa.types.is_temporal(type_):
        return pa.large_string()
    if type_ in (pa.float16(), pa.null()) or pa.types.is_decimal(type_):
        return pa.float32() if type_ == pa.float16() else pa.float64()
    if hasattr(type_, "value_type"):
        _stored_type(type_.value_type)
        return type_
    require(pa.types.is_primitive(type_), f"its values are of the type {type_}")
    return type_


def stored_part(values: pa.Array) -> pa.Table:
    return pa.table({"value": values, "done": np.ones(len(values), bool)})


def with_values(writer: Writer, column: str, rows: Ints, values: pa.Array) -> Column:
    """The stored column with these values at the ascending rows, which may lie past its end."""
    part, end = stored_part(values), writer.now.column(column).rows
    filled = writer.changed(column, rows, lambda old, at, own: overlaid(old, at, part.take(own)))
    if not len(beyond := np.flatnonzero(rows >= end)):
        return filled
    places = np.full(rows[-1] + 1 - end, -1)
    places[rows[beyond] - end] = beyond
    added = Part(*write_part(writer.root, column, part.take(pa.array(places, mask=places < 0))))
    return writer.extended(column, added, filled)
