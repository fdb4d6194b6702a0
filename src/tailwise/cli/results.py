"""The commands that show a pool, or write a plan out."""

from typing import Any

from rich.filesize import decimal

import tailwise
from tailwise.cli.flags import Json, command
from tailwise.cli.printing import Section, show, show_result, show_samples
from tailwise.options import POOL, PlanName, PoolFolder


@command("tailwise status --json")
def status(pool: PoolFolder = POOL, json: Json = False) -> None:
    """Show what the pool holds, and what is left to do."""
    show(tailwise.Pool(pool), json, ~Section(0))


@command("tailwise report --out for-the-team.html", options_of="tailwise:report")
def report(json: Json = False, **options: Any) -> None:
    """Write one HTML file that shows what a plan does to the pool. It opens offline."""
    path = tailwise.report(**options)
    size = path.stat().st_size
    show_result({"report": str(path), "bytes": size}, json, f"Wrote {path}: {decimal(size)}")


@command("tailwise explain 000170412 --source 00017.tar", options_of="tailwise:Pool.explain")
def explain(pool: PoolFolder = POOL, json: Json = False, **options: Any) -> None:
    """Show a sample's verdict, scores, neighbours, cluster and rate."""
    show_samples(tailwise.Pool(pool).explain(**options), json)


@command(
    "tailwise export --format webdataset --out shards-out --epochs 0-5",
    options_of="tailwise:export",
)
def export(
    pool: PoolFolder = POOL, plan: PlanName = None, json: Json = False, **options: Any
) -> None:
    """Write a plan in another tool's format."""
    done = tailwise.export(tailwise.Pool(pool).plan(plan or "default"), **options)
    about = f"{done['samples']:,} samples of {done['plan']}, {decimal(done['bytes'])}"
    show_result(done, json, f"Wrote {done['path']}: {about}")
