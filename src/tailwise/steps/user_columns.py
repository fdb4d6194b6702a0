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


def without_tensors(values: Any) -> Any:
    """A tensor, or a list of them, as NumPy's. They may be on a GPU, or in bfloat16."""
    if isinstance(values, list | tuple) and any(hasattr(value, "detach") for value in values):
        return [without_tensors(value) for value in values]
    if not hasattr(values, "detach"):
        return values
    tensor = values.detach().cpu()
    is_narrow = tensor.dtype.is_floating_point and tensor.itemsize < 4
    return (tensor.float() if is_narrow else tensor).numpy()[()]


def as_arrow(name: str, values: Any, type_: pa.DataType | None = None) -> pa.Array:
    """From a list, an array, a tensor or a series. NaN is a missing value."""
    try:
        require(not isinstance(values, str | bytes | dict | set), f"it is {values!r:.40}")
        array = _array(without_tensors(values), type_)
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        is_rounded = type_ == pa.bool_() and pa.types.is_floating(array.type)
        require(not is_rounded, "its values are numbers")
        array = array.cast(type_ or stored_type(array.type))
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        wanted = f"one {type_} value" if type_ else "one number, truth value, text or vector"
        raise TailwiseError(
            f"The column {name} cannot be stored: {str(error).rstrip('.')}. Give {wanted} for each "
            "row."
        ) from None
    return pc.if_else(pc.is_nan(array), None, array) if pa.types.is_floating(array.type) else array


def _array(values: Any, type_: pa.DataType | None) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return pa.chunked_array(values).combine_chunks()
    if not isinstance(values, np.ndarray) or values.ndim != 2:
        return pa.array(values, from_pandas=True)
    flat, width = pa.array(values.ravel()), values.shape[1]
    is_list = width > 1 or hasattr(type_, "value_type")
    return pa.FixedSizeListArray.from_arrays(flat, width) if is_list else flat


def stored_type(type_: pa.DataType) -> pa.DataType:
    """Filters and exports take these."""
    if type_ in (pa.string(), pa.large_string(), pa.string_view()) or pa.types.is_temporal(type_):
        return pa.large_string()
    if type_ in (pa.float16(), pa.null()) or pa.types.is_decimal(type_):
        return pa.float32() if type_ == pa.float16() else pa.float64()
    item = getattr(type_, "value_type", type_)
    is_plain = pa.types.is_primitive(item) and not pa.types.is_temporal(item)
    require(
        is_plain or item in (pa.string(), pa.large_string()),
        f"A column cannot have the type {type_}. Use numbers, truth values, text, or lists.",
    )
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
