"""Writing a pool's files durably, and mapping them into memory."""

import json
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwise.mapped import map_array

PARTS, UNPACKED = "parts", "unpacked"
REPORT = "report.html"
STREAM = "stream"  # the folder, the path and the kind of the source of pushed samples
PART_NAME = re.compile(r"[\w.-]+-[0-9a-f]{16}\.(arrow|npy|json)")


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


def _new_name(label: str, suffix: str) -> str:
    return f"{PARTS}/{label}-{uuid.uuid4().hex[-16:]}.{suffix}"


def write_json(root: Path, label: str, record: object) -> str:
    name = _new_name(label, "json")
    with _durable(root / name) as file:
        file.write(json.dumps(record, indent=1).encode())
    return name


def write_table(root: Path, label: str, table: pa.Table) -> str:
    name = _new_name(label, "arrow")
    with _durable(root / name) as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return name


def write_array(root: Path, label: str, *blocks: NDArray[Any]) -> str:
    """Write the blocks as one .npy array, without joining them in memory."""
    name = _new_name(label, "npy")
    shape = (sum(map(len, blocks)), *blocks[0].shape[1:])
    header = {"descr": blocks[0].dtype.str, "fortran_order": False, "shape": shape}
    with _durable(root / name) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks:
            file.write(np.ascontiguousarray(block).data)
    return name


def write_part(root: Path, label: str, values: pa.Table | NDArray[Any]) -> tuple[str, int]:
    """The new file's name, and its number of rows."""
    write = write_table if isinstance(values, pa.Table) else write_array
    return write(root, label, values), len(values)


def join(root: Path, label: str, names: Sequence[str]) -> str:
    """Write one file with the rows of several."""
    if names[0].endswith(".npy"):
        return write_array(root, label, *(map_array(root / name) for name in names))
    tables = [map_table(root / name) for name in names]
    return write_table(root, label, pa.concat_tables(tables, promote_options="default"))


def map_table(path: Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()
