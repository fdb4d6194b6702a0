"""What a user may say about how sources are laid out, and what else a reader is told."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tailwise.errors import require

FIELDS = ("image_field", "caption_field", "label_field", "key_field")


class Mistaken(Exception):
    """A source is not what it is taken for. The message goes on from the source's path."""


@dataclass(frozen=True, kw_only=True)
class ReadSettings:
    """Each field is a column, a suffix or a JSON field, and goes before the common names."""

    images: str | None = None
    split: str = "train"
    image_field: str | None = None
    caption_field: str | None = None
    label_field: str | None = None
    key_field: str | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require(
                isinstance(value, str) or (value is None and name != "split"),
                f"{name} is {value!r}. Give text.",
            )


@dataclass(frozen=True, kw_only=True)
class Context:
    """`typed` names the settings that the user has just given, and not the pool's record.

    `root` is where this source's pictures lay when it was last read. In a pool of given vectors,
    samples may be `bare` of pictures, and `array` names the vectors in an .npz. Pictures
    without usable offsets are unpacked into `pool`. A local copy's original lies in `folder`.
    """

    pool: Path
    settings: ReadSettings = field(default_factory=ReadSettings)
    typed: Collection[str] = ()
    root: str | None = None
    folder: str | None = None
    bare: bool = False
    array: str | None = None

    def require_fields(self, seen: Iterable[str]) -> None:
        names = sorted(set(seen))
        for option in set(FIELDS).intersection(self.typed):
            if (name := getattr(self.settings, option)) and name not in names:
                raise Mistaken(
                    f"has no {name!r} for --{option.replace('_', '-')}. It has: "
                    f"{', '.join(names[:40])}"
                )
