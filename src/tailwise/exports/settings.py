"""What may be asked of an export."""

import re
from collections.abc import Iterable
from numbers import Integral

from tailwise.errors import require

SHARD_SIZE = 10_000
MAX_EPOCHS = 10_000

Epochs = int | str | Iterable[int]


def epoch_numbers(epochs: Epochs) -> list[int]:
    """From a number, several, or text such as "0-5" or "0,2,4-6". A range includes its end."""
    wrong = (
        f"epochs is {epochs!r}. Give one, or up to {MAX_EPOCHS:,}, as in 0-5 or 0,2,4. They count "
        "from 0."
    )
    if not isinstance(epochs, str):
        epochs = ",".join(map(str, [epochs] if isinstance(epochs, Integral) else epochs))  # type: ignore[arg-type]
    numbers: dict[int, None] = {}
    for piece in epochs.split(","):
        require(re.fullmatch(r"\s*\d{1,9}\s*(-\s*\d{1,9}\s*)?", piece), wrong)
        first, _, last = piece.partition("-")
        span = range(int(first), int(last or first) + 1)
        require(0 < len(span) <= MAX_EPOCHS - len(numbers), wrong)
        numbers |= dict.fromkeys(span)
    return list(numbers)
