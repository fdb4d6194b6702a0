"""What every captioner shares: the protocol, the request, and the tidying of its answers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from PIL import Image

PROMPT = "Describe this image in one short sentence."
MAX_TOKENS = 48
PICTURE_SIDE = 512
BATCH = {"cpu": 16, "mps": 16, "cuda": 64}  # of a local model

_PICTURE = r"(?:image|picture|photo|photograph|scene)"
_OPENER = re.compile(
    rf"""(?:
        (?:sure|certainly|of\ course)[!,.]
      | (?:here(?:'s|\ is)\ [^:]{{0,60}}|caption|description):
      | (?:in|on)\ (?:the\ \w+\ of\ )?(?:this|the)\ {_PICTURE}\b,?
      | (?:here,?\ )?(?:we|i|you|one)\ (?:can\ )?(?:see|observe)\b
      | (?:this|the)\ {_PICTURE}
        \ (?:shows|depicts|features|displays|contains|captures|presents|portrays|is\ of|is)\b
      | (?:this|it|there|here)\ (?:is|are)\b
      | an?\ (?:image|picture)\ of\b
      | araf+e[ds]?\b  # no word, but BLIP's large captioner often begins with it
    )[\s*"“]*""",
    re.IGNORECASE | re.VERBOSE,
)
_SENTENCE_END = re.compile(r"(?<=[a-z]{3}[.!?])\s+(?=[A-Z])|\n")


@dataclass(frozen=True)
class Failed:
    """No caption this time; the row waits for another try."""

    cause: str


class Captioner(Protocol):
    """`at_once` is how many pictures it works on together."""

    revision: str | None
    at_once: int

    @property
    def has_given_up(self) -> bool: ...

    def author(self) -> str | Failed:
        """What tells its captions from another captioner's."""

    def __call__(self, pictures: Sequence[Callable[[], Image.Image]]) -> list[str | Failed]: ...


def plain(answer: str) -> str:
    """The first sentence, without an opener such as "In this image we can see"."""
    text = answer.lstrip(' \n*"“')
    while opener := _OPENER.match(text):
        text = text[opener.end() :]
    text = " ".join(_SENTENCE_END.split(text, maxsplit=1)[0].replace("**", "").split())
    if sum(map(text.count, '"“”')) % 2:  # the mark that opened the answer is gone
        text = text.rstrip('"”')
    return text[:1].upper() + text[1:]
