"""From what the user typed to the sources it names, each with its kind."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from tailwise import remote
from tailwise.errors import TailwiseError, notice, require
from tailwise.images.decode import SUFFIXES
from tailwise.remote import Place, Remote, is_within
from tailwise.sources import folders, img2dataset, splits, table_files, vector_files
from tailwise.sources.folder_names import read_folders
from tailwise.sources.metadata import printable
from tailwise.sources.patterns import Pattern, expand
from tailwise.sources.sample import split_suffix
from tailwise.sources.settings import ReadSettings

TABLE_SUFFIXES = ("parquet", "csv", "tsv", "jsonl")
TAR_ENDINGS = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")


@dataclass(frozen=True)
class Found:
    """A source, by its real path. It is not `wanted` if its name puts it in another split.

    If it is `guarded`, copies of its pictures must stay out of the pool too.
    """

    path: Place
    kind: str
    wanted: bool = True
    guarded: bool = False


def discover(
    patterns: Iterable[Pattern], pool: Path, settings: ReadSettings | None = None
) -> list[Found]:
    """Each source once, in the order given. Raises before anything is written."""
    settings, inside = settings or ReadSettings(), pool.resolve()
    remote.forget()
    found: dict[Found, Path] = {}  # with the paths as typed, since links may hide their names
    for path in (path for pattern in patterns for path in expand(os.fspath(pattern))):
        require(
            not is_within(inside, path.resolve()),
            f"The pool {pool} would lie inside the source {path}, and sources are never "
            "written to. Name a folder outside it with --pool.",
        )
        require(
            settings.split != splits.HELD_OUT or not (path.is_dir() and _has_both_splits(path)),
            f"{path} holds a train split too. Name the splits to exclude, as in {path}/test.",
        )
        for own, kind in _in_folder(path, settings) if path.is_dir() else [(path, _kind(path))]:
            name = str(real := own.resolve())
            require(printable(name) == name, f"{printable(name)} is not a UTF-8 path. Rename it.")
            found.setdefault(Found(real, kind), _as_typed(own))
    stems = [(source.kind, path.with_suffix("")) for source, path in found.items()]
    beside = {f"{stem}.parquet" for kind, stem in stems if kind != "table"}
    beside |= {f"{stem}{img2dataset.STATS}" for _, stem in stems}
    return _in_split(
        {s: path for s, path in found.items() if str(path) not in beside}, settings.wanted_split
    )


def _has_both_splits(folder: Place) -> bool:
    inside = {name.rpartition("/")[0] for name in folders.walk(folder)}
    found = {
        meaning.split
        for meaning in read_folders(inside, lambda _: False, lone_class=False).values()
    }
    return any(map(splits.is_held_out, found)) and splits.TRAIN in (
        splits.named(s or "") for s in found
    )


def _as_typed(path: Place) -> Path:
    return Path("/", path.url) if isinstance(path, Remote) else Path(os.path.abspath(path))


def _kind(path: Place) -> str:
    require(
        split_suffix(path.name)[1] not in SUFFIXES,
        f"{path} is a single picture. Give the folder that holds the pictures.",
    )
    require(
        path.suffix.lower() not in vector_files.SUFFIXES,
        f"{path} holds vectors. Give it as --embeddings.",
    )
    is_tar = path.name.lower().endswith(TAR_ENDINGS)
    require(
        path.is_file() and (is_tar or table_files.ENDING.search(path.name)),
        f"{path} is not a source that tailwise reads. Give tar shards, a folder of pictures, or a "
        "table or annotations in Parquet, CSV, TSV or JSON.",
    )
    return "tar" if is_tar else "table"


def _in_folder(folder: Place, settings: ReadSettings) -> list[tuple[Place, str]]:
    """Its tars or its pictures, whichever are more, or else its tables."""
    shards, listings, suffixes = [], [], set()
    pictures: Counter[str] = Counter()  # by folder
    for name in folders.walk(folder):
        suffixes.add(suffix := split_suffix(name)[1])
        if suffix in SUFFIXES or suffix == settings.image_field:
            pictures[name.rpartition("/")[0]] += 1
        elif name.lower().endswith(TAR_ENDINGS):
            shards.append(folder / name)
        elif suffix in TABLE_SUFFIXES:
            listings.append(folder / name)
    seen = ", ".join(f".{suffix}" for suffix in sorted(suffixes)[:12]) or "none"
    require(
        shards or pictures or listings,
        f"{folder} holds no tars, pictures or tables. Its suffixes are: {seen}. Name an annotation "
        "file itself, or the pictures' suffix with --image-field.",
    )
    parquets = [path for path in listings if path.suffix.lower() == ".parquet"]
    files, kind = (shards, "tar") if shards else (parquets or listings, "table")
    if pictures and not shards:
        if metadata := list(filter(table_files.names_files, listings)):
            return [(path, "table") for path in metadata]
        if all(
            name.rpartition("/")[2].isdecimal() and folder / f"{name}.parquet" in parquets
            for name in pictures
        ):
            return [(folder / name, "folder") for name in pictures]  # img2dataset's
    as_pictures = pictures.total() > len(shards or parquets)
    if pictures and (shards or not as_pictures):
        notice(
            f"{folder} holds {len(files):,} {kind}s and {pictures.total():,} loose pictures. "
            f"Only the {'picture' if as_pictures else kind}s are read."
        )
    return [(folder, "folder")] if as_pictures else [(path, kind) for path in files]


def _in_split(found: dict[Found, Path], wanted: str) -> list[Found]:
    """Where names tell the sources into several splits, only some are wanted."""
    common = os.path.commonpath([path.parent for path in found.values()] or [Path("/")])
    own = {
        source: splits.of_file(
            os.path.relpath(path, common) + ("/" if source.kind == "folder" else "")
        )
        for source, path in found.items()
    }
    if len({split or "train" for split in own.values()}) < 2 or (
        wanted == splits.HELD_OUT and "train" not in own.values()
    ):
        return list(found)
    left_out = {source: None for source in found if not splits.is_wanted(own[source], wanted)}
    require(
        len(left_out) < len(found),
        f"The sources in {common} have no split {wanted}. Choose others with --split.",
    )
    for source in list(left_out)[:1]:
        notice(
            f"{len(left_out):,} sources, such as {source.path}, are {splits.left_out(wanted)}, and "
            "stay out. --split chooses others."
        )
    return [
        replace(
            source, wanted=source not in left_out, guarded=splits.is_guarded(own[source], wanted)
        )
        for source in found
    ]


def outermost(found: list[Found], known: set[Place]) -> list[Found]:
    """Let a folder inside another source stand for that source. `known` are the pool's folders."""
    new = {source.path for source in found if source.kind == "folder"} - known
    for inner in known:
        for outer in new.intersection(inner.parents):
            raise TailwiseError(
                f"{outer} holds {inner}, which is already in the pool. Add its other subfolders "
                f"one by one, or curate {outer} into a new pool."
            )
    sources, resolved = known | new, []
    for source in found:
        above = source.path.parents if source.kind == "folder" else []
        if around := [parent for parent in above if parent in sources]:
            notice(f"{source.path} is part of the source {around[-1]}, which is read in its place.")
            source = Found(around[-1], "folder")
        resolved.append(source)
    return resolved
