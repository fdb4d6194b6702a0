"""Vectors that users already have: clip-retrieval's, DynamiCS's, DataComp's, or a plain .npy."""

import hashlib
import os
import re
import shutil
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwise.errors import TailwiseError, require
from tailwise.sources import delimited, folders, roles, sample, table_files, table_pictures, tables
from tailwise.sources.patterns import expand
from tailwise.sources.sample import Reading
from tailwise.sources.settings import Context, Mistaken, ReadSettings

SUFFIXES = (".npy", ".npz")
LISTS = (".parquet", ".csv", ".tsv", ".jsonl", ".txt")
TEXT = re.compile(r"(^|_)(text|txt)(_|$)")


@dataclass(frozen=True)
class Array:
    """A .npy file, or the `member` of an .npz."""

    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.member} in {self.path}" if self.member else str(self.path)

    def shape(self) -> tuple[int, ...]:
        with self._opened() as (_, member):
            return self._header(member)[0]

    def mapped(self, scratch: Path) -> NDArray[Any]:
        """A compressed member is unpacked into `scratch`, once."""
        with self._opened() as (file, member):
            shape, fortran, dtype = self._header(member)
            place, offset = self.path, file.tell()
            if self.member:
                entry = zipfile.ZipFile(file).getinfo(f"{self.member}.npy")
                file.seek(entry.header_offset + 26)  # the lengths of its name and extra field
                offset = sum(struct.unpack("<2H", file.read(4))) + file.tell() + member.tell()
                if entry.compress_type != zipfile.ZIP_STORED:
                    place, offset = scratch / hashlib.sha256(os.fsencode(str(self))).hexdigest(), 0
                    if not place.exists():
                        with place.open("wb") as plain:
                            shutil.copyfileobj(member, plain)
            return np.memmap(place, dtype, "r", offset, shape, "F" if fortran else "C")

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        with _refusing(self), self.path.open("rb") as file:
            if not self.member:
                yield file, file
                return
            with zipfile.ZipFile(file).open(f"{self.member}.npy") as member:
                yield file, member

    def _header(self, file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
        old = np.lib.format.read_magic(file) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = header(file)
        require(
            len(shape) == 2 and shape[1] and dtype.kind in "fiu",
            f"{self} has shape {shape} and type {dtype}. Give a matrix of numbers with one row for "
            "each sample.",
        )
        return shape, fortran, dtype


@contextmanager
def _refusing(name: object) -> Iterator[None]:
    try:
        yield
    except TailwiseError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise TailwiseError(
            f"{name} is cut short, damaged or no array of numbers ({error}). Mend it and rerun "
            "the same command."
        ) from None


@dataclass(frozen=True)
class VectorFile:
    """`listing` is a table whose rows go with the vectors, and name them."""

    image: Array
    text: Array | None
    listing: Path | None

    @property
    def fingerprint(self) -> str:
        return " ".join(sample.survey(path)[1] for path in (self.image.path, self.listing) if path)

    def names(self, key_field: str | None) -> pa.Table:
        """Its columns that may hold keys."""
        assert self.listing
        try:
            if self.listing.suffix == ".txt":
                lines = filter(None, map(str.strip, delimited.lines_of(self.listing)))
                return pa.table({"key": pa.array(lines, pa.string())})
            table = table_files.load(self.listing, ReadSettings(key_field=key_field))
        except Mistaken as error:
            raise TailwiseError(f"{self.listing} {error}.") from None
        except OSError as error:
            raise TailwiseError(f"{self.listing} cannot be read: {error}. Mend it.") from None
        columns = {
            "uid": roles.column_for(table.column_names, None, ["uid"]),
            "key": roles.column_for(table.column_names, key_field, roles.KEYS),
            "path": roles.column_for(table.column_names, None, roles.PICTURES),
        }
        texts = {role: roles.texts(table[name]) for role, name in columns.items() if name}
        return pa.table({"": pa.nulls(len(table)), **texts})


def natural(name: object) -> str:
    """Sorts the numbers in names as numbers."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))


def find(pattern: str, array: str | None) -> list[VectorFile]:
    """In their natural order."""
    paths: list[Path] = []
    for place in expand(pattern):
        assert isinstance(place, Path)
        inside = [place / name for name in folders.walk(place)] if place.is_dir() else [place]
        arrays = [path.absolute() for path in inside if path.suffix.lower() in SUFFIXES]
        paths += [p for p in arrays if len(inside) == 1 or not TEXT.search(p.stem.lower())]
    require(paths, f"{pattern} holds no .npy or .npz file of image vectors. Check the path.")
    paths.sort(key=natural)
    return [_file(path, array) for path in dict.fromkeys(paths)]


def _file(path: Path, array: str | None) -> VectorFile:
    listings = [path.with_suffix(suffix) for suffix in LISTS]
    if part := re.fullmatch(r"img_emb(_\w+)", path.stem):
        listings.append(path.parent.parent / "metadata" / f"metadata{part[1]}.parquet")
    listing = next(filter(Path.is_file, listings), None)
    if path.suffix.lower() == ".npy":
        text = part and path.parent.parent / "text_emb" / f"text_emb{part[1]}.npy"
        return VectorFile(Array(path), Array(text) if text and text.is_file() else None, listing)
    with _refusing(path), zipfile.ZipFile(path) as archive:
        members = [name.removesuffix(".npy") for name in archive.namelist()]
    chosen = [m for m in members if (m == array if array else not TEXT.search(m.lower()))]
    require(
        len(chosen) == 1,
        f"{path} holds the arrays {', '.join(members)}. Name that of the pictures with "
        "--embeddings-array.",
    )
    texts = {re.sub("img|image", word, chosen[0]) for word in ("txt", "text")} - {chosen[0]}
    own = next((Array(path, member) for member in members if member in texts), None)
    return VectorFile(Array(path, chosen[0]), own, listing)


def read(path: Path, context: Context) -> Reading:
    """As a source: a sample with no picture for each vector, with its key or else its number."""
    (file,) = find(str(path), context.array)
    keys = file.names(None)["key"] if file.listing else None
    samples = table_pictures.bare(keys, len(keys) if keys else file.image.shape()[0])
    samples = samples.set_column(1, "occurrence", repeats := tables.occurrences(samples["key"]))
    return Reading(samples, keys_are_positions=tables.are_positions(samples["key"], repeats))
