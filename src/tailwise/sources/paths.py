"""Finding the picture files that a table names."""

import os
import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from tailwise.sources.sample import Sample, locate_file
from tailwise.sources.settings import Context

ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
NO_FILE = "its file is missing"


class Finder:
    """Looks below `root`, for names without their first `skipped` folders.

    Tables that come from Windows and macOS may spell letter case and accents otherwise.
    """

    def __init__(self, root: str, skipped: int = 0) -> None:
        self.root, self._skipped = root, skipped
        self._listing = cache(_listing)

    def sample(self, name: str) -> Sample:
        file = self._relative(name)
        sample = self._at(file)
        if sample.problem == NO_FILE and (respelt := self._respelt(file)):
            return self._at(respelt)
        return sample

    def _relative(self, name: str) -> str:
        if self._skipped and ABSOLUTE.match(name):
            name = name.split("/", self._skipped)[-1]
        return os.path.normpath(name).removeprefix(self.root.rstrip("/") + "/")

    def _at(self, file: str) -> Sample:
        sample = Sample(file, file=os.fsencode(file))
        try:
            return locate_file(os.path.join(self.root, file), sample)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
            return Sample(file, problem=NO_FILE)
        except OSError as error:
            return Sample(file, problem=f"cannot be read: {error.strerror}")

    def _respelt(self, file: str) -> str | None:
        found = "/" if file.startswith("/") else ""
        for piece in file.strip("/").split("/"):
            names = self._listing(os.path.join(self.root, found)).get(_folded(piece), [])
            if piece != ".." and piece not in names and len(names) != 1:
                return None
            found = os.path.join(found, names[0] if len(names) == 1 else piece)
        return found


def find_root(table: Path, probes: list[str], context: Context) -> Finder | None:
    """The first likely place at which some of these names are found."""
    for finder in _finders(table, probes, context):
        if any(finder.sample(name).problem != NO_FILE for name in probes):
            return finder
    return None


def _finders(table: Path, probes: list[str], context: Context) -> Iterator[Finder]:
    places = [context.root, context.folder or str(table.parent), context.settings.images_root]
    roots = [root for root in (places[-1:] if "images" in context.typed else places) if root]
    absolute = [name for name in probes if ABSOLUTE.match(name)]
    if len(absolute) < len(probes):
        yield from map(Finder, roots)
        return
    # Absolute names hold where they are, or else they come from another machine.
    if own := [os.path.dirname(name) for name in absolute if name.startswith("/")]:
        common = os.path.commonpath(own)
        yield Finder(next((root for root in roots if Path(common).is_relative_to(root)), common))
    depth = min((name.count("/") for name in absolute), default=0)
    yield from (Finder(root, skipped) for skipped in range(1, depth + 1) for root in roots)


def _listing(folder: str) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        names.setdefault(_folded(name), []).append(name)
    return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
