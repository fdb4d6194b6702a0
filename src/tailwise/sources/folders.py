"""Folders of pictures, with classes as subfolders and captions in `name.txt`."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tailwise.images.decode import SUFFIXES
from tailwise.remote import Place, Remote
from tailwise.sources import img2dataset
from tailwise.sources.held_out import HeldOut
from tailwise.sources.metadata import printable
from tailwise.sources.path_layout import FOLDER_NAMES, PathLayout
from tailwise.sources.sample import (
    HIDDEN,
    MAX_PICTURE_BYTES,
    MAX_SIDECAR_BYTES,
    Reading,
    Sample,
    describe,
    each_file,
    field_names,
    locate_file,
    read_start,
    roles_of_files,
    sidecar_suffixes,
    split_suffix,
    to_table,
)
from tailwise.sources.settings import Context, ReadSettings


def walk(root: Place) -> Iterator[str]:
    """The visible files below `root`, as relative paths, in order. Links are followed."""
    if isinstance(root, Remote):
        return (name for name in root.files() if not HIDDEN.search(name))

    def visit(prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
        real = os.path.realpath(root / prefix)
        if real in ancestors or (prefix and Path(ancestors[0]).is_relative_to(real)):
            return
        with os.scandir(root / prefix) as listing:
            entries = sorted((e.name, e.is_dir()) for e in listing if not HIDDEN.search(e.name))
        for name, is_folder in entries:
            if not is_folder:
                yield prefix + name
            elif name != "lost+found":
                yield from visit(f"{prefix}{name}/", (*ancestors, real))

    return visit("", ())


def survey(root: Place) -> tuple[int, str]:
    """The size of all files, and a fingerprint that changes whenever one of them may have."""
    size, digest = 0, hashlib.sha256()
    if isinstance(root, Remote):
        digest.update(repr(root.files()).encode())
        return sum(size for size, _ in root.files().values()), digest.hexdigest()[:32]
    for name in walk(root):
        digest.update(os.fsencode(name))
        with suppress(OSError):  # `read` gives the reason
            stat = os.stat(f"{root}/{name}")
            size += stat.st_size
            digest.update(f" {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} ".encode())
    return size, digest.hexdigest()[:32]


def read(root: Place, context: Context) -> Reading:
    pictures, notices, settings = [], [], context.settings
    described = sidecar_suffixes(settings)
    sidecars: dict[str, dict[str, str]] = defaultdict(dict)
    others: Counter[str] = Counter()
    for name in walk(root):
        stem, suffix = split_suffix(name)
        if suffix in SUFFIXES or suffix == settings.image_field:
            pictures.append(name)
        elif suffix in described:
            sidecars[stem][suffix] = name
        else:
            others[suffix] += 1
    stems = {*pictures, *(split_suffix(name)[0] for name in pictures)}
    others.update(suffix for stem in sidecars.keys() - stems for suffix in sidecars[stem])
    if others:
        kinds = ", ".join(f"{count:,} .{suffix}" for suffix, count in others.most_common(8))
        tables = others.keys() & {"csv", "tsv", "json", "jsonl", "parquet", "txt"}
        notices.append(
            f"{root} holds files that are not pictures or their captions, unread: {kinds}."
            + (" To use a table of captions, name it as the source." if tables else "")
        )

    folders = [name.rpartition("/")[0] for name in pictures]
    layout = PathLayout(dict.fromkeys(folders), context, lone_class=True)
    originals = _originals(root, pictures) if isinstance(root, Path) else pictures
    held_out: list[HeldOut] = []

    def sample(number: int) -> Sample:
        name, folder = pictures[number], folders[number]
        if layout.is_guarded(folder):
            with suppress(OSError):
                held_out.append(HeldOut.of(read_start(f"{root}/{name}", MAX_PICTURE_BYTES)))
        if problem := layout.problem(folder):
            return Sample(printable(name), problem=problem)
        if originals[number] != name:
            return Sample(printable(name), problem="a link to another picture here")
        texts = sidecars.get(split_suffix(name)[0]) or sidecars.get(name, {})
        return _sample(root, name, texts, layout.label(folder), settings)

    samples = list(each_file(sample, range(len(pictures)), root))
    by_folder = any(s.label in s.key.split("/")[:-1] for s in samples)
    table = to_table(samples + img2dataset.failed(root))
    read = {split_suffix(name)[1] for name in pictures}
    read = read.union(*(sidecars[stem] for stem in sidecars.keys() & stems))
    context.require_fields([*read.union(others), *field_names(table)])
    roles = roles_of_files(read, table, settings) | {"splits": layout.described()}
    if by_folder:
        roles["classes"].append(FOLDER_NAMES)
    return Reading(table, notices=notices, numbered=not by_folder, roles=roles, held_out=held_out)


def _originals(root: Path, names: list[str]) -> list[str]:
    """For each name, the one that stands for its file: the file itself, or its first link."""
    folders = {name.rpartition("/")[0] for name in names}
    real_folders = {folder: os.path.realpath(root / folder) for folder in folders}
    targets = []
    for name in names:
        path, (folder, _, file) = f"{root}/{name}", name.rpartition("/")
        is_link = os.path.islink(path)
        targets.append(os.path.realpath(path) if is_link else f"{real_folders[folder]}/{file}")
    chosen: dict[str, str] = {}
    for name, target in zip(names, targets, strict=True):
        if target not in chosen or target == f"{root}/{name}":
            chosen[target] = name
    return [chosen[target] for target in targets]


def _sample(
    root: Place, name: str, sidecars: dict[str, str], folder: str | None, settings: ReadSettings
) -> Sample:
    try:
        contents = {
            suffix: read_start(f"{root}/{sidecar}", MAX_SIDECAR_BYTES + 1)
            for suffix, sidecar in sidecars.items()
        }
        sample = describe(printable(name), contents, settings)
        sample = sample._replace(
            file=os.fsencode(name), label=sample.label or (folder and printable(folder))
        )
        return locate_file(f"{root}/{name}", sample)
    except OSError as error:
        return Sample(printable(name), problem=f"cannot be read: {error.strerror}")
