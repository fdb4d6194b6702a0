"""What every reader gives: for each sample, where its picture lies and what is said about it."""

import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from tailwise.images.decode import SUFFIXES
from tailwise.remote import CONNECTIONS, Place, Remote, is_remote
from tailwise.sources import metadata
from tailwise.sources.metadata import printable
from tailwise.sources.settings import ReadSettings
from tailwise.store.schemas import SAMPLES
from tailwise.tasks import local_map

HIDDEN = re.compile(r"(^|/)(\.[^./]|__MACOSX(/|$))")
SIDECARS = frozenset({"txt", "text", "caption", "json", "cls", "label", "class"})
CAPTION_FIELDS = ("captions", "caption", "txt", "text", "title")
LABEL_FIELDS = ("cls", "label", "class")
UNSET = ("", "-1", -1)  # how data sets mark a missing label
MAX_SIDECAR_BYTES = 2**24
MAX_PICTURE_BYTES = 2**30
MAX_CAPTION, MAX_DEPTH = 100_000, 100
LONG_CAPTION = f"caption has over {MAX_CAPTION:,} characters"
TOO_DEEP = f"its JSON is nested over {MAX_DEPTH} deep"
STAMP_BYTES = 512

Name = TypeVar("Name")


class Sample(NamedTuple):
    """`file` is the picture's path inside a folder source. A `problem` drops the sample."""

    key: str
    occurrence: int = 0
    file: bytes | None = None
    offset: int = 0
    length: int = 0
    stamp: int = 0
    captions: tuple[str, ...] = ()
    label: str | None = None
    problem: str | None = None
    record: Mapping[str, Any] | None = None  # its JSON


# The pool's own fields, but with the label as the source spells it.
READ_SCHEMA = pa.schema(
    (name, pa.string() if name == "label" else SAMPLES.field(name).type)
    for name in Sample._fields[:-1]
)


@dataclass(frozen=True)
class Reading:
    """One pass over a source. `problem` says why it could not be read to its end.

    Labels that look like numbers are class numbers if `numbered`, and else names, such as "2019".
    `classes` lists names by their numbers, where the source does. `root` is where the pictures lie,
    if not in the source. It is not `settled` if it may change while its own file does not, and
    `mistaken` if other sources like it will fail too.

    `roles` says what was taken as the pictures, captions, classes and splits. `held_out` stands for
    the validation and test pictures that were left out. `keys_are_positions` if another sample may
    get a sample's key when rows are deleted.
    """

    samples: pa.Table
    problem: str | None = None
    notices: list[str] = field(default_factory=list)
    mistaken: bool = False
    numbered: bool = True
    classes: list[str] = field(default_factory=list)
    root: str | None = None
    settled: bool = True
    roles: dict[str, list[str]] = field(default_factory=dict)
    held_out: Sequence[tuple[int, int]] = ()
    keys_are_positions: bool = False


def to_table(samples: list[Sample]) -> pa.Table:
    if not samples:
        return READ_SCHEMA.empty_table()
    *own, records = zip(*samples, strict=True)
    table = pa.table(own, schema=READ_SCHEMA)
    for name, values in metadata.from_records(list(records)).items():
        table = table.append_column(name, values)
    return table


def survey(path: Place) -> tuple[int, str]:
    """The size, and a fingerprint that changes whenever the file may have."""
    if isinstance(path, Remote):
        return path.survey()
    stat = path.stat()
    return stat.st_size, f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def field_names(samples: pa.Table) -> list[str]:
    return [name.rpartition(":")[0] for name in samples.column_names if ":" in name]


def stamp(read: Callable[[int, int], bytes], offset: int, length: int) -> int:
    """A checksum of a picture's middle and end, which tells it from what may later lie there.

    `read(count, offset)` gives bytes. Indexing thus skips most of each picture.
    """
    count = min(length, STAMP_BYTES)
    middle, end = offset + (length - count) // 2, offset + length - count
    return zlib.crc32(read(count, middle) + read(count, end))


def locate(read: Callable[[int, int], bytes], offset: int, length: int, sample: Sample) -> Sample:
    """The sample, with its picture at this place of what `read(count, offset)` reads."""
    if length == 0:
        return sample._replace(problem="picture is an empty file")
    if length > MAX_PICTURE_BYTES:
        return sample._replace(problem="picture is over 1 GiB")
    return Sample._make((*sample[:3], offset, length, stamp(read, offset, length), *sample[6:]))


def locate_bytes(data: bytes, sample: Sample) -> Sample:
    return locate(lambda count, at: data[at : at + count], 0, len(data), sample)


def locate_file(path: str, sample: Sample) -> Sample:
    if is_remote(path):
        return locate_bytes(read_start(path, MAX_PICTURE_BYTES + 1), sample)
    descriptor = without_waiting(path, os.O_RDONLY)
    try:
        return locate(partial(os.pread, descriptor), 0, os.fstat(descriptor).st_size, sample)
    finally:
        os.close(descriptor)


def read_start(path: str, most: int) -> bytes:
    if is_remote(path):
        return Remote(path).read(0, most)
    with open(path, "rb", opener=without_waiting) as file:
        return file.read(min(os.fstat(file.fileno()).st_size, most))


def each_file(
    sample: Callable[[Name], Sample], names: Iterable[Name], root: object
) -> Iterator[Sample]:
    """In object storage, many at a time."""
    return local_map(sample, names, threads=CONNECTIONS if is_remote(root) else 1)


def without_waiting(path: str, flags: int) -> int:
    """Opening a named pipe would otherwise hang."""
    return os.open(path, flags | os.O_NONBLOCK)


def sidecar_suffixes(settings: ReadSettings) -> frozenset[str]:
    return SIDECARS.union(filter(None, (settings.caption_field, settings.label_field)))


def describe(key: str, sidecars: Mapping[str, bytes], settings: ReadSettings) -> Sample:
    """A sample with the caption and label in its `txt`, `cls` and `json` files."""
    texts: dict[str, Any] = {}
    for suffix, data in sidecars.items():
        if len(data) > MAX_SIDECAR_BYTES:
            return Sample(key, problem="caption or metadata is over 16 MiB")
        texts[suffix] = data.decode("utf-8", "replace").removeprefix("\ufeff").strip()
    fields: dict[str, Any] = {}
    try:
        if "json" in texts:
            record = parse_json(texts["json"])
            fields = {name.lower(): value for name, value in record.items() if value is not None}
    except RecursionError:
        return Sample(key, problem=TOO_DEEP)
    except (ValueError, AttributeError):
        if len(texts) == 1:
            return Sample(key, problem="its .json is not a JSON object")
    captions = captions_in(_first(texts, fields, settings.caption_field, CAPTION_FIELDS))
    if max(map(len, captions), default=0) > MAX_CAPTION:
        return Sample(key, problem=LONG_CAPTION)
    label = _first(texts, fields, settings.label_field, LABEL_FIELDS)
    label = printable(str(label)) if type(label) in (str, int) and label not in UNSET else None
    return Sample(key, captions=captions, label=label, record=fields)


def roles_of_files(
    suffixes: Iterable[str], samples: pa.Table, settings: ReadSettings
) -> dict[str, list[str]]:
    """Where `describe` finds captions and labels, given the suffixes that a source has."""
    files = {suffix: f".{suffix}" for suffix in sorted(suffixes)}
    fields = {name: f"the JSON field {name}" for name in field_names(samples)}
    caption = _first(files, fields, settings.caption_field, CAPTION_FIELDS)
    label = _first(files, fields, settings.label_field, LABEL_FIELDS)
    return {
        "pictures": [files[s] for s in files if s in SUFFIXES or s == settings.image_field],
        "captions": [caption] if caption else [],
        "classes": [label] if label else [],
    }


def _first(
    texts: dict[str, Any], fields: dict[str, Any], named: str | None, common: tuple[str, ...]
) -> Any:
    for names in ((named,), common) if named else (common,):
        for place in texts, fields:
            for name in names if place else ():
                if name in place:
                    return place[name]
    return None


def captions_in(value: Any) -> tuple[str, ...]:
    if type(value) is str:
        return (printable(value),)
    values = value if isinstance(value, list) else [value]
    return tuple(printable(str(v)) for v in values if isinstance(v, str | int | float))


def parse_json(text: str) -> Any:
    """Raises RecursionError past MAX_DEPTH."""
    value = json.loads(text)
    if text.count("{") + text.count("[") > MAX_DEPTH:
        level = [value]
        for _ in range(MAX_DEPTH + 1):
            nested = [
                v.values() if type(v) is dict else v for v in level if type(v) in (dict, list)
            ]
            level = [inner for outer in nested for inner in outer]
        if nested:
            raise RecursionError
    return value


def split_suffix(path: str) -> tuple[str, str]:
    """Split at the last dot: a/b.1.JPG gives ("a/b.1", "jpg")."""
    stem, dot, suffix = path.rpartition(".")
    return (stem, suffix.lower()) if dot and "/" not in suffix else (path, "")
