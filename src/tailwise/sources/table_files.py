"""A table's columns, whichever format its file has."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa

from tailwise.images.decode import SUFFIXES
from tailwise.remote import URL, Place, Remote
from tailwise.sources import annotations, delimited, parquet, roles
from tailwise.sources.settings import Mistaken, ReadSettings

ENDING = re.compile(r"\.(parquet|(csv|tsv|txt|json|jsonl|ndjson)(\.(gz|bz2|zst))?)$", re.I)
PICTURE_NAME = re.compile(rf"\.({'|'.join(sorted(SUFFIXES))})(#\d+)?$", re.I)


def load(path: Path, settings: ReadSettings) -> pa.Table:
    """The file's columns, with names in lower case."""
    kind = found[2] if (found := ENDING.search(path.name.lower())) else None
    if not kind:
        return parquet.read(path)
    if "json" in kind:
        return (annotations.read_whole if kind == "json" else annotations.read_lines)(
            path, settings
        )
    named, common = (
        settings.image_field or settings.key_field,
        roles.PICTURES + roles.KEYS + roles.URLS,
    )
    table = delimited.read(
        path, lambda cells: bool(roles.column_for(cells, named, common)), _header
    )
    if table is None:
        if not (first := next(filter(str.strip, delimited.lines_of(path)), None)):
            raise OSError("it is empty")
        raise Mistaken(
            f"has no header with a column of pictures; it begins {first.strip()[:100]!r}. Call "
            "that column filepath, or name it with --image-field"
        )
    return table.replace_schema_metadata({"spelt": ""})


def names_files(path: Place) -> bool:
    """Whether this is the metadata of a Hugging Face image folder."""
    if not re.fullmatch(r"metadata\.(csv|jsonl|parquet)", path.name.lower()):
        return False
    if isinstance(path, Remote):
        return True
    with suppress(OSError, Mistaken):
        if path.suffix.lower() != ".parquet":
            head = "".join(islice(delimited.lines_of(path), delimited.HEADER_WITHIN))
        else:
            with parquet.opened(path) as file:
                head = " ".join(file.schema_arrow.names)
        return bool(re.search("file[ _]?name", head, re.I))
    return True  # reading it will say what is wrong


def _header(cells: list[str]) -> list[str] | None:
    """For a row that is no header: a picture or a URL, and perhaps a caption or a class."""
    places = [i for i, cell in enumerate(cells) if PICTURE_NAME.search(cell) or URL.match(cell)]
    if len(cells) > 2 or not places or any(mark in cells[places[0]] for mark in "\t;|"):
        return None
    header = ["label" if cell.isdecimal() else "caption" for cell in cells]
    header[places[0]] = "url" if URL.match(cells[places[0]]) else "filepath"
    return header
