"""The commands that look after a pool."""

from typing import Any

import typer
from rich.filesize import decimal

import tailwise
from tailwise.cli.flags import Json, command
from tailwise.cli.printing import show_result
from tailwise.errors import counted

MOST_LINES = 20


@command("tailwise verify --decode", options_of="tailwise:verify")
def verify(json: Json = False, **options: Any) -> None:
    """Check the pool's files, its plans and its sources. Exits 1 if anything is wrong."""
    found = tailwise.verify(**options)
    problems = found["problems"]
    files, plans, pictures = (counted(found[n], n) for n in ("files", "plans", "pictures"))
    verdict = f"problems: {len(problems):,}" if problems else "all is well"
    if len(problems) > MOST_LINES:
        verdict += "; --json lists them all"
    summary = f"Checked {files}, {plans} and {pictures}; {verdict}."
    show_result(found, json, *problems[:MOST_LINES], summary)
    raise typer.Exit(bool(problems))


@command(
    "tailwise withdraw --url https://example.com/a.jpg --uid @uids.txt",
    options_of="tailwise:withdraw",
)
def withdraw(json: Json = False, **options: Any) -> None:
    """Erase samples for good, from the pool and all its plans, and block them from coming back."""
    done = tailwise.withdraw(**options)
    samples = counted(done["withdrawn"], "samples")
    if done["copies"]:
        samples += f", {done['copies']:,} of them as copies of the same pictures"
    lines = [f"{'Would withdraw' if done['dry_run'] else 'Withdrew'} {samples}."]
    lines += [f"  {sample['key']} in {sample['source']}" for sample in done["examples"]]
    lines.append("Your sources, and copies of the pool, are as they were.")
    if exports := done["exports"]:
        lines.append("These earlier exports may hold them. Delete them, or make them again:")
        lines += [f"  {e['path']} ({e['format']}, {e['plan']}, {e['time']})" for e in exports]
    show_result(done, json, *lines)


@command("tailwise relocate /mnt/old/shards /data/shards", options_of="tailwise:relocate")
def relocate(json: Json = False, **options: Any) -> None:
    """Point the pool and its plans at sources that have moved."""
    done = tailwise.relocate(**options)
    sources = counted(done["sources"], "sources")
    show_result(done, json, f"Now reading {sources} from {done['new']}.")


@command("tailwise prune --keep 2", options_of="tailwise:prune")
def prune(json: Json = False, **options: Any) -> None:
    """Delete plans, and free the files that nothing uses."""
    done = tailwise.prune(*options.pop("plans", []), **options)
    deleted = ", ".join(done["deleted"]) or "no plan"
    show_result(done, json, f"Deleted {deleted}, and freed {decimal(done['freed_bytes'])}.")
