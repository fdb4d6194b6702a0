"""Webdataset tars: members that share a name make a sample, wherever they lie in the shard."""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from tailwise.images.decode import SUFFIXES
from tailwise.sources.sample import (
    HIDDEN,
    MAX_SIDECAR_BYTES,
    SIDECARS,
    Reading,
    Sample,
    describe,
    locate,
    split_suffix,
    to_table,
)
from tailwise.sources.tar_headers import BrokenTar, Member, members

CAPTION_OF = SUFFIXES | {"caption"}  # a.jpg.txt and a.caption.txt are a.txt
COMPRESSED = (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


@dataclass
class Group:
    """The members whose names agree up to the last dot, by suffix."""

    stem: str
    pictures: dict[str, Member] = field(default_factory=dict)
    sidecars: dict[str, Member] = field(default_factory=dict)

    @property
    def base(self) -> str:
        """Webdataset's key: the path up to the first dot of the file name."""
        folder, slash, name = self.stem.rpartition("/")
        return folder + slash + name.partition(".")[0]


def survey(path: Path) -> tuple[int, str]:
    """The size, and a fingerprint that changes whenever the file may have."""
    stat = path.stat()
    return stat.st_size, f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def read(path: Path) -> Reading:
    with path.open("rb", buffering=0) as file:
        if file.read(8).startswith(COMPRESSED):
            return Reading(to_table([]), "is compressed. Decompress it into a plain .tar")
        groups, suffixes, last, broken = _group(file.fileno())
        samples = _samples(file.fileno(), groups, cut=last if broken else None)

    notices: list[str] = []
    problem = None
    pictureless = bool(suffixes) and not broken and not suffixes.keys() & SUFFIXES
    if broken:
        whole = sum(sample.problem is None for sample in samples)
        problem = (
            f"{broken} ({whole:,} samples read). Download it again and rerun the same command; "
            "the other shards are kept"
        )
    elif pictureless:
        seen = ", ".join(f".{suffix}" for suffix, _ in suffixes.most_common(12))
        problem = (
            f"holds no pictures. Its suffixes are: {seen}. "
            f"Pictures must end in one of: {', '.join(sorted(SUFFIXES))}"
        )
    elif not suffixes:
        problem = "is empty. Download it again and rerun the same command"
    if repeats := [sample.key for sample in samples if sample.occurrence and not sample.problem]:
        notices.append(
            f"{path} repeats keys, such as {repeats[0]} ({len(repeats):,} in all). "
            "Each repeat is a sample of its own."
        )
    return Reading(to_table(samples), problem, notices, pictureless)


def _group(descriptor: int) -> tuple[list[Group], Counter[str], Group | None, str | None]:
    """The groups, the suffixes seen, the group of the last member, and any break in the tar."""
    groups: list[Group] = []
    open_groups: dict[str, Group] = {}
    suffixes: Counter[str] = Counter()
    group = None
    try:
        for member in members(descriptor):
            if HIDDEN.search(member.name):
                continue
            stem, suffix = split_suffix(member.name)
            suffixes[suffix] += 1
            if suffix not in SUFFIXES and suffix not in SIDECARS:
                continue
            if suffix == "txt" and split_suffix(stem)[1] in CAPTION_OF:
                stem = split_suffix(stem)[0]
            group = open_groups.get(stem)
            if group is None or suffix in group.pictures or suffix in group.sidecars:
                group = open_groups[stem] = Group(stem)
                groups.append(group)
            (group.pictures if suffix in SUFFIXES else group.sidecars)[suffix] = member
    except BrokenTar as error:
        return groups, suffixes, group, str(error)
    return groups, suffixes, group, None


def _samples(descriptor: int, groups: list[Group], cut: Group | None) -> list[Sample]:
    """One sample for each picture, and a dropped one for each caption without a picture.

    a.1.jpg with a.1.txt is a sample. Without text of its own, it belongs to the sample `a`: as its
    picture if `a` has none, or else as an extra, such as a mask.
    """
    by_stem = {group.stem: group for group in groups}
    for group in groups:
        if group.base == group.stem or not (whole := by_stem.get(group.base)):
            continue
        if not group.pictures:
            group.sidecars = {}  # a.extra.json is a field that we do not read
        elif whole.sidecars and not group.sidecars:
            whole.pictures |= {member.name: member for member in group.pictures.values()}
            group.pictures = {}
            cut = whole if cut is group else cut

    samples = []
    lost_captions = cut is not None and any(group.sidecars for group in groups)
    for group in groups:
        pictures = sorted(group.pictures.values(), key=_least_likely_the_photo)
        if group is cut or (lost_captions and pictures and not group.sidecars):
            samples.append(Sample(group.stem, problem="shard is cut short"))
        elif pictures:
            samples.append(_sample(descriptor, group, pictures[0]))
        elif group.sidecars:
            samples.append(Sample(group.stem, problem="no picture"))
        samples += (Sample(m.name, problem="second picture of a sample") for m in pictures[1:])

    seen: Counter[str] = Counter()
    for i, sample in enumerate(samples):
        if sample.key in seen:
            samples[i] = sample._replace(occurrence=seen[sample.key])
        seen[sample.key] += 1
    return samples


def _least_likely_the_photo(picture: Member) -> tuple[int, bool]:
    """Masks and depth maps have dotted names, or are not JPEGs."""
    return picture.name.count("."), split_suffix(picture.name)[1] not in ("jpg", "jpeg")


def _sample(descriptor: int, group: Group, picture: Member) -> Sample:
    if picture.is_link or any(member.is_link for member in group.sidecars.values()):
        return Sample(group.stem, problem="a link inside a tar")
    sidecars = {
        suffix: os.pread(descriptor, min(member.length, MAX_SIDECAR_BYTES + 1), member.offset)
        for suffix, member in group.sidecars.items()
    }
    return locate(descriptor, picture.offset, picture.length, describe(group.stem, sidecars))
