"""What every captioner shares: the protocol, the request, and the tidying of its answers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from PIL import Image

PROMPT = "Describe this image in one short sentence."
MAX_TOKENS = 48  # for the first try
REASONING_TOKENS = 4096  # for a second try, in which a model can reason before it answers
PICTURE_SIDE = 512
BATCH = {"cpu": 16, "mps": 16, "cuda": 64}  # of a local model

_REASONING = r"(?:think|thinking|thought|reasoning)"
REASONING_TAG = re.compile(rf"[<\[◁](?P<closes>/?){_REASONING}[>\]▷]", re.IGNORECASE)
_MARKUP = re.compile(
    r"""</?(?:answer|caption)> | <\|\w+\|>
      | ^[ ]*(?:```\w*|[-=*_]{3,})[ ]*$  # a code fence or a rule
      | ^[ ]*\#+[ ].*  # a heading
      | ^.*[^\n.!?]\n[-=]{3,}[ ]*$  # an underlined heading
      | \A\s*\*\*[^\n*]*[^\n*.!?]\*\*[ ]*\n(?=\s*\S)  # a bold title above the text
      | ^[ ]*(?:[-*•>]|1\.)[ ]  # the mark of a list or a quotation
      | \*\* | `""",
    re.MULTILINE | re.VERBOSE,
)
_PICTURE = r"(?:image|picture|photo|photograph|scene)"
_OPENER = re.compile(
    rf"""(?:
        (?:sure(?:\ thing)?|certainly|of\ course|absolutely|okay|alright)[!,.]
      | (?:i['\u2019]d\ be\ (?:happy|glad)|i\ can\ help|let\ me\ describe)\b[^.!:\n]*[.!:]
      | here(?:['\u2019]s|\ is)\ [^:\n]{{0,100}}:
      | (?:an?\ )?(?:(?:short|brief|final|one-sentence|{_PICTURE})\ )*
        (?:caption|description|answer)(?:\ of\ (?:this|the)\ {_PICTURE})?:
      | (?:in|on)\ (?:the\ \w+\ of\ )?(?:this|the)\ {_PICTURE}\b,?
      | (?:here,?\ )?(?:we|i|you|one)\ (?:can\ )?(?:see|observe)\b
      | (?:this|the)\ {_PICTURE}
        \ (?:shows|depicts|features|displays|contains|captures|presents|portrays|is\ of|is)\b
      | (?:this|it|there|here)\ (?:is|are)\b
      | an?\ (?:image|picture)\ of\b
      | araf+e[ds]?\b  # no word, but BLIP's large captioner often begins with it
      | (?!an?\ )[^\n.]*:[ ]*(?:\n|$)  # any other line that only announces the next one
    )[\s*"“:]*""",
    re.IGNORECASE | re.VERBOSE,
)
_SENTENCE_END = re.compile(r"(?<=[a-z]{3}[.!?])\s+(?=[A-Z])|\n")


@dataclass(frozen=True)
class Failed:
    """No caption this time; the row waits for another try."""

    cause: str


CUT_OFF = Failed("an answer that was cut off at the token limit")
ONLY_REASONING = Failed("reasoning but no answer")
EMPTY = Failed("an empty answer")
NO_CAPTION = Failed("a heading or a preamble but no caption")


class Captioner(Protocol):
    """`at_once` is how many pictures it works on together."""

    revision: str | None
    at_once: int

    @property
    def has_given_up(self) -> bool: ...

    def forget_failures(self) -> None:
        """Called before each round of recaptioning, so that one that gave up tries again."""

    def author(self) -> str | Failed:
        """What tells its captions from another captioner's."""

    def __call__(self, pictures: Sequence[Callable[[], Image.Image]]) -> list[str | Failed]:
        """Each picture's caption, as `caption_in` finds it in the model's answer."""


def caption_in(answer: str, *, cut_off: bool = False) -> str | Failed:
    """The caption in a model's answer. Without a whole one, the sample waits and is not dropped."""
    if tags := list(REASONING_TAG.finditer(answer)):
        # The opening tag may have been in the prompt, so only the last tag tells what follows it.
        answer = answer[tags[-1].end() :] if tags[-1]["closes"] else ""
    if cut_off and not _SENTENCE_END.search(_unwrapped(answer)):
        return CUT_OFF
    if not answer.strip():
        return ONLY_REASONING if tags else EMPTY
    caption = plain(answer)
    return caption if any(map(str.isalnum, caption)) else NO_CAPTION


def plain(answer: str) -> str:
    """The first sentence, without Markdown or an opener such as "In this image we can see"."""
    text = " ".join(_SENTENCE_END.split(_unwrapped(answer), maxsplit=1)[0].split())
    if sum(map(text.count, '"“”')) % 2:  # the mark that opened the answer is gone
        text = text.rstrip('"”')
    return text[:1].upper() + text[1:].rstrip("*")


def _unwrapped(answer: str) -> str:
    text = _MARKUP.sub("", answer.replace("\r\n", "\n")).lstrip(' \t\n*"“')
    while opener := _OPENER.match(text):
        text = text[opener.end() :]
    return text
