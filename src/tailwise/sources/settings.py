"""What a user may say about how sources are laid out, and what else a reader is told."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from tailwise import remote
from tailwise.errors import inert, require
from tailwise.options import Given, Option, PathName, Settings
from tailwise.sources.splits import TRAIN

FIELDS = ("image_field", "caption_field", "label_field", "key_field")
NAMES_SHOWN = 6


class Mistaken(Exception):
    """A source is not what it is taken for. The message goes on from the source's path."""


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
    """A field that the user names goes before the common names.

    A `split` of None is "train", but stops at a folder that may be either a split or a class.
    """

    GROUP = "Sources"

    images: Annotated[
        PathName | None, Option("Where a table's paths start.", "ROOT", "the table's folder")
    ] = None
    split: Annotated[
        str | None, Option("The splits to use.", "NAME,...|all", "train; for eval, test or val")
    ] = None
    image_field: Annotated[str | None, Option("The pictures' column or suffix.", "NAME")] = None
    caption_field: Annotated[
        str | None, Option("The captions' column, suffix or JSON field.", "NAME")
    ] = None
    label_field: Annotated[
        str | None, Option("The classes' column, suffix or JSON field.", "NAME")
    ] = None
    key_field: Annotated[str | None, Option("The column that names the samples.", "NAME")] = None
    folder_classes: Annotated[
        bool, Option("Take folders' names as classes.", off="--no-folder-classes")
    ] = True

    @classmethod
    def completed(cls, given: Given) -> Given:
        if images := given.get("images"):
            remote.forget()
            folder = remote.place(images)
            require(folder.is_dir(), f"--images {images} is not a folder. Check the path.")
            given["images"] = str(folder.resolve())
        for name in given.keys() & FIELDS:
            given[name] = str(given[name]).strip(" .").lower()
        return super().completed(given)

    @property
    def images_root(self) -> str | None:
        return str(self.images) if self.images else None

    @property
    def wanted_split(self) -> str:
        return self.split or TRAIN


@dataclass(frozen=True, kw_only=True)
class Context:
    """`typed` names the settings that the user has just given, and not the pool's record.

    `root` is where this source's pictures lay when it was last read. In a pool of given vectors,
    samples may be `bare` of pictures, and `array` names the vectors in an .npz. Pictures
    without usable offsets are unpacked into `pool`. A local copy's original lies in `folder`.
    A source that `stands_alone` is read even if all of it is validation or test data.
    """

    pool: Path
    settings: ReadSettings = field(default_factory=ReadSettings)
    typed: Collection[str] = ()
    root: str | None = None
    folder: str | None = None
    bare: bool = False
    array: str | None = None
    stands_alone: bool = True

    def require_fields(self, seen: Iterable[str]) -> None:
        names = sorted(set(seen))
        for option in set(FIELDS).intersection(self.typed):
            if (name := getattr(self.settings, option)) and name not in names:
                raise Mistaken(
                    f"has no {name!r} for --{option.replace('_', '-')}. It has: "
                    f"{', '.join(names[:40])}"
                )


def in_one_line(roles: dict[str, list[str]]) -> str:
    """What was taken as the pictures, the captions, the classes and the splits."""
    parts = []
    for role, names in roles.items():
        more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
        parts.append(f"{role}: {', '.join(names[:NAMES_SHOWN]) or 'none'}{more}")
    return inert("; ".join(parts))
