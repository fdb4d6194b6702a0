"""One export, from the request to the finished file."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Annotated, Any

from tailwise.engines.choice import EngineName, RayAddress, running
from tailwise.errors import require
from tailwise.exports import datacomp, log, papers, shards, tables
from tailwise.exports.destination import announce, check, size, whole_or_absent
from tailwise.exports.request import Output, Request
from tailwise.exports.settings import SHARD_SIZE, Epochs, epoch_numbers
from tailwise.mapped import spilling
from tailwise.options import Option, PathName
from tailwise.plans.plan import Plan
from tailwise.progress import progress
from tailwise.remote import place
from tailwise.versions.saved_plan import saved

WRITERS: dict[str, Callable[[Request], Output]] = {
    "webdataset": shards.webdataset,
    "datacomp": datacomp.subset,
    "dynamics-json": papers.dynamics,
    "infogrowth-json": papers.infogrowth,
    "csv": tables.csv,
    "parquet": tables.parquet,
}


@spilling()
def export(
    plan: Plan,
    format: Annotated[str, Option(f"{', '.join(WRITERS)}.", "NAME")],
    out: Annotated[PathName, Option("The file, or for webdataset the folder.", "PATH|s3://")],
    *,
    epochs: Annotated[Epochs | None, Option("One epoch, or several.", "N|A-B", "0")] = None,
    shard_size: Annotated[int, Option("The samples in a tar.", "N")] = SHARD_SIZE,
    overwrite: Annotated[bool, Option("Replace an earlier export.")] = False,
    engine: EngineName = None,
    ray_address: RayAddress = None,
) -> dict[str, Any]:
    """Write the plan to `out`, whole or not at all. The result says what was written."""
    format = format.lower()
    require(format in WRITERS, f"There is no format {format!r}. Use {', '.join(WRITERS)}.")
    require(
        isinstance(shard_size, Integral) and shard_size >= 1,
        f"shard_size is {shard_size}. Give a whole number, 1 or more.",
    )
    asked = None if epochs is None else epoch_numbers(epochs)
    request = Request(saved(plan, "An export"), asked, shard_size)
    path, is_folder = place(out).resolve(), format == "webdataset"

    def check_path() -> None:
        check(path, request.pool, is_folder=is_folder, overwrite=overwrite)

    check_path()
    with (
        log.noting(request.pool.root, path, format, plan.version, plan.pool_rows),
        running(engine, ray_address, "cpu", request.pool.root) as workers,
    ):
        request.plan.refresh()  # a withdrawal from here on finds the note
        output = WRITERS[format](replace(request, run=workers.threads))
        announce(path, output.estimated_bytes)
        with (
            whole_or_absent(path, is_folder, check_path) as draft,
            progress("Exporting", output.samples, "samples") as advance,
        ):
            output.write(draft, advance)
            plan.check_files(wait=True)
    return {
        "path": str(path),
        "format": format,
        "plan": plan.version,
        "samples": output.samples,
        "bytes": size(path),
    }
