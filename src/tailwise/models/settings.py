"""The settings of embedding. They load without torch, for `--help`."""

from dataclasses import dataclass
from numbers import Integral

from tailwise.errors import require


@dataclass(frozen=True, kw_only=True)
class EmbedSettings:
    """Without `embed_size`, the encoder gets the size that its own processor would give it."""

    encoder: str = "facebook/dinov2-base"
    embed_size: int | None = None

    def __post_init__(self) -> None:
        size = self.embed_size
        require(
            size is None or (isinstance(size, Integral) and 16 <= size <= 2048),
            f"embed_size is {size}. Give 16 to 2048 pixels; the paper uses 224.",
        )
