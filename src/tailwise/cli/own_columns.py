"""The commands for a user's own columns."""

from typing import Any

import tailwise
from tailwise.cli.flags import Json, command
from tailwise.cli.printing import show_result
from tailwise.errors import counted
from tailwise.options import POOL, PoolFolder


@command("tailwise attach scores.parquet --columns aesthetic", options_of="tailwise:attach")
def attach(pool: PoolFolder = POOL, json: Json = False, **options: Any) -> None:
    """Add a table's columns to the pool, for filters, exports and the Loader."""
    done = tailwise.attach(pool, **options)
    samples = counted(done["matched"], "samples")
    lines = [f"Attached {', '.join(done['columns'])} to {samples}, by {done['joined_by']}."]
    if without := done["samples_without"]:
        lines.append(f"{counted(without, 'samples are')} not in the table, and got no value.")
    show_result(done, json, *lines)


@command("tailwise detach aesthetic", options_of="tailwise:detach")
def detach(pool: PoolFolder = POOL, json: Json = False, **options: Any) -> None:
    """Delete columns that were attached or computed."""
    done = tailwise.detach(pool, **options)
    show_result(done, json, f"Deleted {', '.join(done['deleted'])}.")
