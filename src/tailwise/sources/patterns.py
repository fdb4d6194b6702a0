"""Paths and URLs as users type them: with braces, globs, `~` and `::`."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from braceexpand import braceexpand

from tailwise.errors import TailwiseError, require
from tailwise.remote import Place, Remote, place

Pattern = str | os.PathLike[str]


def expand(pattern: str) -> Iterator[Place]:
    """Split at `::`, then expand braces, `~` and globs. A path that exists is taken as it is."""
    if os.path.exists(pattern):
        yield Path(pattern)
        return
    for piece in pattern.split("::"):
        try:
            names = braceexpand(piece.strip(), escape=False)
        except ValueError:
            raise TailwiseError(f"{piece} does not exist, and its braces do not pair up.") from None
        for name in names:
            matches = _matches(name)
            within = f" (from {pattern})" if name != pattern else ""
            require(matches, f"Nothing is found at {name!r}{within}. Check the path.")
            yield from matches


def _matches(name: str) -> list[Remote] | list[Path]:
    if "://" in name and isinstance(url := place(name), Remote):
        return [url] if url.exists() else url.glob()
    name = os.path.expanduser(name)
    found = [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True))
    return list(map(Path, found))
