"""Progress on standard error: a bar on a terminal, plain lines in a log."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from tailwise.errors import counted

WORTH_A_LINE = 2.0
SECONDS_BETWEEN_LINES = 30.0


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


@contextmanager
def progress(
    label: str, total: int, unit: str, done: int = 0, *, shown: bool = True
) -> Iterator[Callable[..., None]]:
    """Yield a function to call with each amount of finished work, and any note.

    `done` predates this run.
    """
    started, finished = time.monotonic(), 0
    next_line = WORTH_A_LINE if shown else math.inf
    on_terminal = sys.stderr.isatty() and shown
    bar = Progress(
        TextColumn(label),
        BarColumn(bar_width=24),
        TextColumn("{task.description}"),
        console=Console(stderr=True),
        transient=True,
        disable=not on_terminal,
        refresh_per_second=2,
    )
    task = bar.add_task(f"{done:,}/{total:,} {unit}", total=total, completed=done)

    def advance(amount: int, note: str = "") -> None:
        nonlocal finished, next_line
        finished += amount
        elapsed = time.monotonic() - started + 1e-9
        rate = finished / elapsed
        left = duration((total - done - finished) / rate)
        state = f"{done + finished:,}/{total:,} {unit}, {rate:,.1f}/s, about {left} left"
        if note:
            state += f", {note}"
        bar.update(task, advance=amount, description=state)
        if not on_terminal and elapsed >= next_line and done + finished < total:
            print(f"{label}: {state}", file=sys.stderr, flush=True)
            next_line = elapsed + SECONDS_BETWEEN_LINES

    with bar:
        yield advance
    if (took := time.monotonic() - started) >= WORTH_A_LINE and shown:
        print(
            f"{label}: {counted(finished, unit)} in {duration(took)}", file=sys.stderr, flush=True
        )
