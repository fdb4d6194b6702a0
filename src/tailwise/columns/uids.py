"""DataComp's uids: 32 hexadecimal digits, which its subset files hold as two 64-bit halves."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.columns import metadata
from tailwise.columns.stored import Values
from tailwise.columns.table import table
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import Selection

HALVES, BYTES = np.dtype("u8,u8"), np.dtype("S16")
DIGITS = pa.binary(32)


def has_field(pool: Snapshot) -> bool:
    return "uid" in metadata.types(pool)


def of_rows(pool: Snapshot, rows: Selection) -> Values:
    """Each row's field `uid`; in a pool without that field, its key."""
    return parsed(table(pool, "uid" if has_field(pool) else "key", rows).column(0))


def parsed(values: Values) -> Values:
    """As text in one form, whatever the letter case and dashes of a hexadecimal uid."""
    texts = values.cast(pa.large_string())
    plain = pc.replace_substring(pc.ascii_lower(texts), "-", "")
    return pc.if_else(are_digits(plain), plain, texts)


def are_digits(texts: Values) -> Values:
    return pc.match_substring_regex(texts, "^[0-9a-f]{32}$").fill_null(False)


def from_halves(halves: NDArray[Any]) -> pa.Array:
    digits = halves.view("u8").astype(">u8").tobytes().hex().encode()
    return pa.Array.from_buffers(DIGITS, len(halves), [None, pa.py_buffer(digits)]).cast(
        pa.large_string()
    )


def to_bytes(texts: pa.ChunkedArray) -> NDArray[Any]:
    """These sort as the halves do."""
    digits = texts.cast(pa.large_binary()).cast(DIGITS).combine_chunks().buffers()[1]
    return np.frombuffer(bytes.fromhex(digits.to_pybytes()[: 32 * len(texts)].decode()), BYTES)


def to_halves(values: NDArray[Any]) -> NDArray[Any]:
    return values.view(">u8").astype("u8").view(HALVES)
