"""From the samples' JSON records to columns of metadata."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from tailwise.columns.metadata import KINDS
from tailwise.errors import notice

MAX_FIELDS, MAX_DOTS = 256, 3
KIND_OF = {bool: "flag", int: "whole", float: "real", str: "text"}


def from_records(records: Sequence[Mapping[str, Any] | None]) -> dict[str, pa.Array]:
    found: dict[tuple[str, str], list[Any]] = {}
    crowded = False
    for row, record in enumerate(records):
        for name, kind, value in _flat(record.items(), "") if record else ():
            if (name, kind) not in found and len(found) < MAX_FIELDS:
                found[name, kind] = [None] * len(records)
            if values := found.get((name, kind)):
                values[row] = value
            else:
                crowded = True
    if crowded:
        notice(f"A source's samples have over {MAX_FIELDS} JSON fields. The first are kept.")
    return {
        f"{printable(name)}:{kind}": pa.array(values, KINDS[kind])
        for (name, kind), values in found.items()
    }


def _flat(items: Iterable[tuple[str, Any]], prefix: str) -> Iterator[tuple[str, str, Any]]:
    """The fields of an object inside an object get dotted names. A list becomes its JSON text."""
    for name, value in items:
        name, kind = prefix + name.lower(), KIND_OF.get(type(value))
        if kind == "text":
            yield name, kind, printable(value)
        elif kind and (kind != "whole" or abs(value) < 2**63):
            if value == value:  # NaN stands for a missing number
                yield name, kind, value
        elif isinstance(value, dict) and prefix.count(".") < MAX_DOTS:
            yield from _flat(value.items(), f"{name}.")
        elif value is not None:
            with suppress(RecursionError):
                yield name, "text", printable(json.dumps(value, ensure_ascii=False))


def printable(text: str) -> str:
    """File names and JSON can hold lone surrogates, which Arrow refuses."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()
