"""What tailwise raises and warns about."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class TailwiseError(ValueError):
    """A problem that the user can mend. The message says what happened, where, and what to do."""

    def __init__(self, message: str) -> None:
        super().__init__("\n".join(map(inert, message.split("\n"))))


class TailwiseWarning(UserWarning):
    """Something the user should know about a run that goes on."""


def inert(text: str) -> str:
    """Names and captions come from the web, and must not reach a terminal as escape codes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def notice(message: str) -> None:
    warnings.warn(inert(message), TailwiseWarning, stacklevel=2)


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise TailwiseError(
            f"{error.name} is missing. In tailwise's folder, run: pip install '.[{extra}]'"
        ) from error


def require(condition: object, message: str) -> None:
    if not condition:
        raise TailwiseError(message)


def counted(count: int, plural: str) -> str:
    """`plural` may go on to a verb: "samples have" gives "1 sample has"."""
    if count == 1:
        plural = re.sub(r"s\b", "", plural, count=1).replace(" have", " has").replace(" are", " is")
    return f"{count:,} {plural}"
