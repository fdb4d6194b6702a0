"""Arrays that lie in files, so that the system need not keep them in memory."""

import io
import math
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import DTypeLike, NDArray

from tailwise.tasks import spans

IN_MEMORY_BYTES, BLOCK_VALUES = 2**24, 2**20

_spill: ContextVar[Path | None] = ContextVar("spill", default=None)
_files: dict[int, Path] = {}  # of the arrays that `map_array` gave, by their ids


def map_file(path: Path) -> Any:
    """The file's bytes, as a buffer that holds no file open and outlasts the file's deletion."""
    import pyarrow as pa

    with pa.memory_map(str(path)) as file:
        return file.read_buffer()


def map_array(path: Path, data: Any = None) -> NDArray[Any]:
    """Like np.load with mmap_mode="r". `data` is the file's buffer, if it is mapped already."""
    import pyarrow as pa

    file = pa.BufferReader(map_file(path) if data is None else data)
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    array = np.frombuffer(file.read_buffer(), dtype, math.prod(shape)).reshape(shape)
    _files[id(array)] = path
    weakref.finalize(array, _files.pop, id(array))
    return array


@cache
def _map_once(path: Path) -> NDArray[Any]:
    return map_array(path)


class _ByName(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle also sends a class that a user has defined in a script or a notebook."""

    def reducer_override(self, value: object) -> Any:
        if id(value) in _files:
            return _map_once, (_files[id(value)],)
        return super().reducer_override(value)


def packed(value: object) -> bytes:
    """For another process of this run. A mapped array travels as the name of its file."""
    _ByName(buffer := io.BytesIO(), protocol=4).dump(value)
    return buffer.getvalue()


def unpacked(message: bytes) -> Any:
    return pickle.loads(message)


@contextmanager
def spilling(folder: Path | None = None) -> Iterator[None]:
    """Meanwhile, large `scratch` arrays lie in this folder, or else in the temporary one."""
    token = _spill.set(folder or _spill.get() or Path(tempfile.gettempdir()))
    try:
        yield
    finally:
        _spill.reset(token)


def scratch(length: int, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros. While `spilling`, many of them lie in a nameless file."""
    size, folder = int(length) * np.dtype(dtype).itemsize, _spill.get()
    if folder is None or size <= IN_MEMORY_BYTES:
        return np.zeros(length, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            if hasattr(os, "posix_fallocate"):  # or a full disk would end the process with SIGBUS
                os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(folder)) from None
        return np.asarray(np.memmap(file, dtype, "w+", shape=length))


def gathered(blocks: Iterable[NDArray[Any]], most: int, dtype: DTypeLike) -> NDArray[Any]:
    """np.concatenate, into `scratch`."""
    values, count = scratch(most, dtype), 0
    for block in blocks:
        values[count : (count := count + len(block))] = block
    return values[:count]


def blocks(length: int) -> list[slice]:
    """For working through a long array with short temporaries."""
    return spans(0, length, BLOCK_VALUES)
