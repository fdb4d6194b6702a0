"""Pictures that have no usable offsets where they are, copied once into a file of the pool."""

import bz2
import gzip
import hashlib
import lzma
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from tailwise.sources.sample import Sample, locate_bytes
from tailwise.sources.settings import Mistaken
from tailwise.store.files import UNPACKED, sync_folder

OPENERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, "zstd"),
}
MOST_GROWTH, ALWAYS_ALLOWED = 200, 2**30
BLOCK = 2**16
NOTICE = (
    "Pictures in compressed tars and Parquet files cannot be read in place, so they are copied "
    "into the pool."
)


class Unpacked:
    """The file is named for its content, so reading a source again disturbs no running job."""

    def __init__(self, pool: Path) -> None:
        self._folder = pool / UNPACKED
        self._folder.mkdir(exist_ok=True)
        self._file = tempfile.NamedTemporaryFile(dir=self._folder, delete=False)  # noqa: SIM115
        self._digest = hashlib.sha256()
        self._size = 0

    def add(self, data: bytes, sample: Sample) -> Sample:
        sample = locate_bytes(data, sample)
        if sample.problem:
            return sample
        self._file.write(data)
        self._digest.update(data)
        self._size += len(data)
        return sample._replace(offset=self._size - len(data))

    def finish(self) -> str:
        """The file's path inside the pool."""
        with self._file as file:
            file.flush()
            os.fchmod(file.fileno(), self._folder.stat().st_mode & 0o666)
            os.fsync(file.fileno())
        name = f"{self._digest.hexdigest()[:32]}.pictures"
        if (self._folder / name).exists():  # it stays, since pictures in it may have been erased
            os.unlink(self._file.name)
        else:
            os.replace(self._file.name, self._folder / name)
        sync_folder(self._folder)
        return f"{UNPACKED}/{name}"


def opener(start: bytes) -> Callable[[Path], Any] | None:
    """What decompresses a file that begins so. A plain tar begins with any name."""
    found = (opener for magic, opener in OPENERS.items() if start.startswith(magic))
    return None if start[257:262] == b"ustar" else next(found, None)


@contextmanager
def decompressed(path: Path, open_: Callable[[Path], Any], pool: Path) -> Iterator[IO[bytes]]:
    """As a nameless file. One that is cut short gives what there is."""
    most = max(ALWAYS_ALLOWED, MOST_GROWTH * path.stat().st_size)
    with tempfile.TemporaryFile(dir=pool) as plain, open_(path) as packed:
        while block := _next_block(packed):
            plain.write(block)
            if plain.tell() > most:
                raise Mistaken(
                    f"unpacks to over {MOST_GROWTH} times its size, which pictures do not. If it "
                    "is sound, decompress it into a plain .tar"
                )
        plain.flush()
        yield plain


def _next_block(packed: Any) -> bytes:
    try:
        return bytes(getattr(packed, "read1", packed.read)(BLOCK))
    except EOFError:
        return b""
    except (zlib.error, lzma.LZMAError) as error:
        raise OSError(error) from error
