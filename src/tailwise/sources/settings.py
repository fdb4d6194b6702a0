"""What a user may say about how sources are laid out, and what else a reader is told."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tailwise.errors import inert, require
from tailwise.sources.splits import TRAIN

FIELDS = ("image_field", "caption_field", "label_field", "key_field")
NAMES_SHOWN = 6


class Mistaken(Exception):
    """A source is not what it is taken for. The message goes on from the source's path."""


@dataclass(frozen=True, kw_only=True)
class ReadSettings:
    """Each field is a column, a suffix or a JSON field, and goes before the common names.

    A `split` of None is "train", but stops at a folder that may be either a split or a class.
    """

    images: str | None = None
    split: str | None = None
    image_field: str | None = None
    caption_field: str | None = None
    label_field: str | None = None
    key_field: str | None = None
    folder_classes: bool = True

    def __post_init__(self) -> None:
        for name in "images", "split", *FIELDS:
            value = getattr(self, name)
            require(isinstance(value, str | None), f"{name} is {value!r}. Give text.")
        require(
            isinstance(self.folder_classes, bool),
            f"folder_classes is {self.folder_classes!r}. Give True or False.",
        )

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
