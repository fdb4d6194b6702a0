"""The loop of a step whose rows do not depend on each other."""

from collections.abc import Callable
from typing import Any

from tailwise.progress import progress
from tailwise.store.writer import Writer
from tailwise.tasks import Map, local_map, spans


def append_parts(
    writer: Writer,
    label: str,
    task: Callable[[slice], dict[str, Any]],
    start: int,
    stop: int,
    part_rows: int,
    run: Map = local_map,
) -> None:
    """`task` gives the values of some columns for a part of the rows. Each part is committed."""
    if not (parts := spans(start, stop, part_rows)):
        return
    with writer.lending(), progress(label, stop, "samples", start) as advance:
        for span, values in zip(parts, run(task, parts), strict=True):
            writer.commit({name: writer.appended(name, own) for name, own in values.items()})
            advance(span.stop - span.start)
