"""Writing a pool's files durably, each with its checksum in its name."""

import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwise.mapped import map_file
from tailwise.store.checksums import checksum

PARTS, UNPACKED, EXPORTS = "parts", "unpacked", "exports"
REPORT = "report.html"
EXCLUDED_FOLDER = "excluded"  # the evaluation sets, as a pool inside the pool
STREAM = "stream"  # the folder, the path and the kind of the source of pushed samples
PART_NAME = re.compile(r"[\w.-]+-[0-9a-f]{16}(\.[0-9a-f]{16})?\.(arrow|npy|json|draft)")
NOT_IN_NAMES = re.compile(r"[^\w.-]", re.ASCII)  # a user's column may have any name
BATCH_BYTES = 2**29  # Arrow's offsets allow one array 2 GiB of text


@contextmanager
def _durable(path: Path) -> Iterator[BinaryIO]:
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def nearby(path: Path) -> str:
    """As a user would type it here."""
    return str(path) if (relative := os.path.relpath(path)).startswith("..") else relative


def size_of(path: Path) -> int:
    return sum(os.path.getsize(file) for file in [path, *path.rglob("*")] if file.is_file())


def replace_file(path: Path, content: bytes) -> None:
    """Readers, and whoever comes after a crash, see the old content or the new."""
    draft = path.with_name(f".{path.name}.draft")
    with _durable(draft) as file:
        file.write(content)
    draft.replace(path)
    sync_folder(path.parent)


def _write_new(
    root: Path, label: str, suffix: str, write: Callable[[BinaryIO], object], folder: str = PARTS
) -> str:
    """The new file's name: the label, a random word, and the checksum of its bytes."""
    stem = f"{folder}/{NOT_IN_NAMES.sub('_', label)[:80]}-{uuid.uuid4().hex[-16:]}"
    with _durable(draft := root / f"{stem}.draft") as file:
        write(file)
    name = f"{stem}.{checksum(map_file(draft))}.{suffix}"
    draft.rename(root / name)
    return name


def write_json(root: Path, label: str, record: object, folder: str = PARTS) -> str:
    content = json.dumps(record, indent=1).encode()
    return _write_new(root, label, "json", lambda file: file.write(content), folder)


def write_table(root: Path, label: str, table: pa.Table) -> str:
    def write(file: BinaryIO) -> None:
        with pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table.combine_chunks() if table.nbytes <= BATCH_BYTES else table)

    return _write_new(root, label, "arrow", write)


def write_array(root: Path, label: str, *blocks: NDArray[Any]) -> str:
    """Write the blocks as one .npy array, without joining them in memory."""
    shape = (sum(map(len, blocks)), *blocks[0].shape[1:])
    header = {"descr": blocks[0].dtype.str, "fortran_order": False, "shape": shape}

    def write(file: BinaryIO) -> None:
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks:
            file.write(np.ascontiguousarray(block).data)

    return _write_new(root, label, "npy", write)


def write_part(root: Path, label: str, values: pa.Table | NDArray[Any]) -> tuple[str, int]:
    """The new file's name, and its number of rows."""
    write = write_table if isinstance(values, pa.Table) else write_array
    return write(root, label, values), len(values)


def write_joined(root: Path, label: str, parts: Sequence[Any]) -> str:
    """Write one file with the rows of several tables or arrays."""
    if isinstance(parts[0], pa.Table):
        return write_table(root, label, pa.concat_tables(parts, promote_options="default"))
    return write_array(root, label, *parts)
