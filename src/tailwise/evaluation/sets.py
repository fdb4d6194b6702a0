"""An evaluation set, read as a passing pool."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.columns.view import View
from tailwise.errors import TailwiseError, require
from tailwise.sources.discovery import discover
from tailwise.sources.patterns import Pattern
from tailwise.sources.settings import ReadSettings
from tailwise.steps.add import add
from tailwise.store.writer import writing


@contextmanager
def opened(sources: list[Pattern], typed: dict[str, Any]) -> Iterator[tuple[View, int]]:
    """Its usable rows, and how many others it has. Without a split: test, else val, else all."""
    *first, last = [typed["split"]] if "split" in typed else ["test", "val", "all"]
    with tempfile.TemporaryDirectory() as scratch:
        for split in first:
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings(
                        "ignore",
                        r".*are not in the .* split|.*copied into the pool|.*unread: \d+ .txt",
                    )
                    found = _read(sources, typed | {"split": split}, Path(scratch, split))
            except TailwiseError:
                continue
            break
        else:
            found = _read(sources, typed | {"split": last}, Path(scratch, "last"))
        yield found


def _read(sources: list[Pattern], typed: dict[str, Any], root: Path) -> tuple[View, int]:
    found = discover(sources, root, ReadSettings(**typed))
    with writing(root, create=True) as writer:
        add(writer, found, None, typed=typed)
    problems = View(writer.now).source_problem
    rows = np.flatnonzero(problems.is_null())
    require(len(rows), f"No sample of the split {typed['split']} can be read from {sources[0]}.")
    lost = sum(not problem.startswith("not in the") for problem in problems.drop_null().to_pylist())
    return View(writer.now, rows), lost
