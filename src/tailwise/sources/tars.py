"""Webdataset tars: members that share a name make a sample, wherever they lie in the shard."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tailwise.images.decode import SUFFIXES
from tailwise.sources import held_out, img2dataset, unpacking
from tailwise.sources.path_layout import sorted_by_keys
from tailwise.sources.sample import (
    HIDDEN,
    MAX_SIDECAR_BYTES,
    SIDECARS,
    Reading,
    Sample,
    describe,
    field_names,
    locate,
    roles_of_files,
    sidecar_suffixes,
    split_suffix,
    to_table,
)
from tailwise.sources.settings import Context, Mistaken, ReadSettings
from tailwise.sources.tar_headers import BrokenTar, Member, members

CAPTION_OF = SUFFIXES | {"caption"}  # a.jpg.txt and a.caption.txt are a.txt


@dataclass(slots=True)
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


def read(path: Path, context: Context) -> Reading:
    with path.open("rb", buffering=0) as file:
        if not (opener := unpacking.opener(file.read(512))):
            return _read(path, file.fileno(), context, None)
    with unpacking.decompressed(path, opener, context.pool) as file:
        reading = _read(path, file.fileno(), context, unpacking.Unpacked(context.pool))
    return replace(reading, notices=[*reading.notices, unpacking.NOTICE])


def _read(
    path: Path, descriptor: int, context: Context, unpacked: unpacking.Unpacked | None
) -> Reading:
    groups, suffixes, last, broken = _group(descriptor, context.settings)
    if suffixes and not broken and not any(group.pictures for group in groups):
        seen = ", ".join(f".{suffix}" for suffix, _ in suffixes.most_common(12))
        raise Mistaken(
            f"holds no pictures. Its suffixes are: {seen}. Name that of the pictures with "
            "--image-field"
        )
    samples = _samples(descriptor, groups, last if broken else None, context.settings)
    if unpacked:
        samples = [
            s if s.problem else unpacked.add(os.pread(descriptor, s.length, s.offset), s)
            for s in samples
        ]
    root = unpacked.finish() if unpacked else None
    table, guarded, by_keys = sorted_by_keys(to_table(samples + img2dataset.failed(path)), context)

    notices: list[str] = []
    problem = None
    if broken:
        whole = sum(sample.problem is None for sample in samples)
        problem = (
            f"{broken} ({whole:,} samples read). Download it again and rerun the same command; "
            "the other shards are kept"
        )
    elif not suffixes:
        problem = "is empty. Download it again and rerun the same command"
    else:
        context.require_fields([*suffixes, *field_names(table)])
        unread = suffixes.keys() - SUFFIXES - SIDECARS - {context.settings.image_field}
        if unread and not any(sample.captions or sample.label for sample in samples):
            notices.append(
                f"Some shards give no captions or labels. If .{' or .'.join(sorted(unread)[:8])} "
                "holds them as text, name it with --caption-field or --label-field."
            )
    if repeats := [sample.key for sample in samples if sample.occurrence and not sample.problem]:
        notices.append(
            f"{path} repeats keys, such as {repeats[0]} ({len(repeats):,} in all). "
            "Each repeat is a sample of its own."
        )
    return Reading(
        table,
        problem,
        notices,
        numbered="classes" not in by_keys,
        root=root,
        roles=roles_of_files(suffixes, table, context.settings) | by_keys,
        held_out=held_out.of_samples(
            table.filter(guarded), str(context.pool / root if root else path)
        ),
        keys_are_positions=bool(repeats),
    )


def _group(
    descriptor: int, settings: ReadSettings
) -> tuple[list[Group], Counter[str], Group | None, str | None]:
    """The groups, the suffixes seen, the group of the last member, and any break in the tar."""
    groups: list[Group] = []
    open_groups: dict[str, Group] = {}
    suffixes: Counter[str] = Counter()
    group, sidecars = None, sidecar_suffixes(settings)
    pictures = SUFFIXES.union(filter(None, [settings.image_field]))
    try:
        for member in members(descriptor):
            name = member.name
            if ("/" in name or name[:1] in "._") and HIDDEN.search(name):
                continue
            stem, suffix = split_suffix(name)
            suffixes[suffix] += 1
            if suffix not in pictures and suffix not in sidecars:
                continue
            if suffix == "txt" and "." in stem and split_suffix(stem)[1] in CAPTION_OF:
                stem = split_suffix(stem)[0]
            group = open_groups.get(stem)
            if group is None or suffix in group.pictures or suffix in group.sidecars:
                group = open_groups[stem] = Group(stem)
                groups.append(group)
            (group.pictures if suffix in pictures else group.sidecars)[suffix] = member
    except BrokenTar as error:
        return groups, suffixes, group, str(error)
    return groups, suffixes, group, None


def _samples(
    descriptor: int, groups: list[Group], cut: Group | None, settings: ReadSettings
) -> list[Sample]:
    """One sample for each picture, and a dropped one for each caption without a picture.

    a.1.jpg with a.1.txt is a sample. Without text of its own, it belongs to the sample `a`: as its
    picture if `a` has none, or else as an extra, such as a mask.
    """
    by_stem = {group.stem: group for group in groups}
    for group in groups:
        if (
            "." not in group.stem
            or group.base == group.stem
            or not (whole := by_stem.get(group.base))
        ):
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
        pictures = list(group.pictures.values())
        if len(pictures) > 1:
            pictures.sort(key=partial(_least_likely_the_photo, settings.image_field))
        if group is cut or (lost_captions and pictures and not group.sidecars):
            samples.append(Sample(group.stem, problem="shard is cut short"))
        elif pictures:
            samples.append(_sample(descriptor, group, pictures[0], settings))
        elif group.sidecars:
            samples.append(Sample(group.stem, problem="no picture"))
        for other in pictures[1:]:
            samples.append(Sample(other.name, problem="second picture of a sample"))

    seen: dict[str, int] = {}
    for i, sample in enumerate(samples):
        if sample.key in seen:
            samples[i] = sample._replace(occurrence=seen[sample.key])
        seen[sample.key] = samples[i].occurrence + 1
    return samples


def _least_likely_the_photo(named: str | None, picture: Member) -> tuple[bool, int, bool]:
    """Masks and depth maps have dotted names, or are not JPEGs."""
    name = picture.name.lower()
    return not name.endswith(f".{named}"), name.count("."), not name.endswith((".jpg", ".jpeg"))


def _sample(descriptor: int, group: Group, picture: Member, settings: ReadSettings) -> Sample:
    sidecars, linked = {}, picture.is_link
    for suffix, member in group.sidecars.items():
        linked |= member.is_link
        sidecars[suffix] = member.content or os.pread(
            descriptor, min(member.length, MAX_SIDECAR_BYTES + 1), member.offset
        )
    if linked:
        return Sample(group.stem, problem="a link inside a tar")
    sample = describe(group.stem, sidecars, settings)
    return locate(partial(os.pread, descriptor), picture.offset, picture.length, sample)
