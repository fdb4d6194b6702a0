"""Which column of a table holds what, and its values in the pool's own terms."""

import ast
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.columns.metadata import KINDS
from tailwise.columns.stored import Values
from tailwise.sources.metadata import MAX_FIELDS
from tailwise.sources.sample import CAPTION_FIELDS, LABEL_FIELDS

PICTURES = (
    *("filepath", "imagepath", "imgpath", "filename", "image", "img", "path", "file"),
    *("imagefile", "imagename", "picture", "photo", "jpg", "jpeg", "png", "webp"),
)
CAPTIONS = (*CAPTION_FIELDS, "sentences", "sentence", "alttext", "alt", "description", "comment")
LABELS = (*LABEL_FIELDS, "labels", "classname", "labelname", "category")
KEYS = ("key", "uid", "id", "imageid", "sampleid")
URLS = ("url", "imageurl", "imgurl")
COLUMN = "the column "  # how `add` names one in a role
NO_COLUMN = "\0none"  # as a named field, it keeps the common names from being used
PROBLEM = "\0problem"
QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
NOT_LETTERS = re.compile(r"[\s_-]")

# Numbers that nothing is lost by reading as numbers: not 007, and not a long identifier.
SPELLINGS = {
    "whole": r"^-?(0|[1-9]\d{0,17})$",
    "real": r"^(-?((0|[1-9]\d{0,14})(\.\d+)?|\.\d+)([eE][-+]\d{1,3})?|NaN|nan)$",
    "flag": r"(?i)^(true|false)$",
}


def column_for(names: Iterable[str], named: str | None, common: Sequence[str]) -> str | None:
    """The one that the user named, or else the first common one, however it is spaced."""
    if named == NO_COLUMN:
        return None
    if named in (names := list(names)):
        return named
    plain = {name if name.isalpha() else NOT_LETTERS.sub("", name): name for name in names[::-1]}
    return next((plain[name] for name in common if name in plain), None)


def texts(values: Values) -> Values:
    return pc.utf8_trim_whitespace(values.cast(pa.string()))


def blank_as_null(values: Values) -> Values:
    return pc.if_else(pc.equal(values, ""), None, values)


def labels(values: Values) -> Values:
    """As text. A table with a missing label often holds the others as 1.0, 2.0."""
    names = pc.replace_substring_regex(texts(values), r"^(-?\d+)\.0$", r"\1")
    return pc.if_else(pc.is_in(names, pa.array(["", "-1", "nan"])), None, names)


def unspelt(values: Values) -> Values:
    """Lists again, if every cell is one as pandas and NumPy print them: ['a dog', "it's brown"]."""
    if values.type != pa.string():
        return values
    spelt = pc.match_substring_regex(blank_as_null(values), rf"^\[(({QUOTED})[,\s]*)*\]$")
    if not pc.all(spelt).as_py():
        return values
    with suppress(ValueError, SyntaxError):
        cells = (re.findall(QUOTED, cell or "") for cell in values.to_pylist())
        return pa.array(
            [list(map(ast.literal_eval, cell)) for cell in cells], pa.list_(pa.string())
        )
    return values


def captions(values: Values, owners: NDArray[np.int64], count: int) -> Values:
    """`count` lists. Each row's text, or list of texts, goes to the list of its owner."""
    if is_list(values.type):
        owners, values = owners[np.asarray(pc.list_parent_indices(values))], pc.list_flatten(values)
    held = np.flatnonzero(values.is_valid())
    ends = np.cumsum(np.bincount(owners[held] + 1, minlength=count + 1))
    held = held[np.argsort(owners[held], kind="stable")]
    flat = pa.chunked_array(values).cast(pa.large_string()).combine_chunks()
    chunks = []
    for start in range(0, count, 2**14):  # a chunk holds at most 2 GiB
        own = ends[start : start + 2**14 + 1]
        chunks.append(
            pa.ListArray.from_arrays(own - own[0], texts(flat.take(held[own[0] : own[-1]])))
        )
    return pa.chunked_array(chunks, pa.list_(pa.string()))


def metadata_columns(table: pa.Table, *, spelt: bool) -> dict[str, Values]:
    """Columns as metadata. Those of a text file are `spelt`, and may hold numbers."""
    while any(pa.types.is_struct(type_) for type_ in table.schema.types):
        table = table.flatten()
    found = {}
    for name, values in zip(table.column_names[:MAX_FIELDS], table.columns, strict=False):
        kind = _kind(values.type)
        if spelt:
            values = blank_as_null(values)
            fits = (
                k
                for k, p in SPELLINGS.items()
                if pc.all(pc.match_substring_regex(values, p)).as_py()
            )
            kind = next(fits, "text")
        if kind == "real":
            # By its shortest text, so that a stored 0.3 is not over a typed one.
            exact = values.cast(pa.string()) if values.type == pa.float32() else values
            values = exact.cast(pa.float64())
            values = pc.if_else(pc.is_nan(values), None, values)
        if kind:
            found[f"{name.lower()}:{kind}"] = values.cast(KINDS[kind])
    return found


def is_list(type_: pa.DataType) -> bool:
    return bool(pa.types.is_list(type_) or pa.types.is_large_list(type_))


def is_bytes(type_: pa.DataType) -> bool:
    return type_ in (pa.binary(), pa.large_binary())


def _kind(type_: pa.DataType) -> str | None:
    if pa.types.is_dictionary(type_):
        return _kind(type_.value_type)
    if pa.types.is_nested(type_) or pa.types.is_fixed_size_binary(type_) or is_bytes(type_):
        return None
    if pa.types.is_integer(type_) and type_ != pa.uint64():
        return "whole"
    return "flag" if type_ == pa.bool_() else "real" if pa.types.is_floating(type_) else "text"
