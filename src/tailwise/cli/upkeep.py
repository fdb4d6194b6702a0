"""The commands that look after a pool."""

from typing import Annotated, Any

import typer
from rich.filesize import decimal

import tailwise
from tailwise.cli import options as o
from tailwise.cli.printing import show_result
from tailwise.errors import counted

MOST_LINES = 20

app = typer.Typer()


def _names(text: str) -> Any:
    return typer.Option(metavar="NAME|@FILE", help=f"{text} May be repeated.", show_default=False)


@app.command(epilog="Example: tailwise verify --decode")
def verify(
    pool: o.Pool = None,
    decode: Annotated[bool, typer.Option("--decode", help="Also open every picture.")] = False,
    json: o.Json = False,
) -> None:
    """Check the pool's files, its plans and its sources. Exits 1 if anything is wrong."""
    found = tailwise.verify(pool or o.DEFAULT_POOL, decode=decode)
    problems = found["problems"]
    checked = "{}, {} and {}".format(
        *(counted(found[n], n) for n in ("files", "plans", "pictures"))
    )
    more = "; --json lists them all" * (len(problems) > MOST_LINES)
    verdict = f"problems: {len(problems):,}{more}" if problems else "all is well"
    show_result(found, json, *problems[:MOST_LINES], f"Checked {checked}; {verdict}.")
    raise typer.Exit(bool(problems))


@app.command(epilog="Example: tailwise withdraw --url https://example.com/a.jpg --uid @uids.txt")
def withdraw(
    pool: o.Pool = None,
    key: Annotated[list[str] | None, _names("A sample's key.")] = None,
    uid: Annotated[list[str] | None, _names("Its field uid.")] = None,
    url: Annotated[list[str] | None, _names("Its field url.")] = None,
    hash: Annotated[list[str] | None, _names("Its picture's SHA-256 or MD5.")] = None,
    source: Annotated[
        list[str] | None, _names("A whole source, or where to look for the other names.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    json: o.Json = False,
) -> None:
    """Erase samples for good, from the pool and all its plans, and block them from coming back."""
    done = tailwise.withdraw(pool or o.DEFAULT_POOL, **o.given(locals()))
    samples = counted(done["withdrawn"], "samples")
    copies = f", {done['copies']:,} of them as copies of the same pictures" * bool(done["copies"])
    lines = [f"{'Would withdraw' if dry_run else 'Withdrew'} {samples}{copies}."]
    lines += [f"  {sample['key']} in {sample['source']}" for sample in done["examples"]]
    lines.append("Your sources, and copies of the pool, are as they were.")
    if exports := done["exports"]:
        lines.append("These earlier exports may hold them. Delete them, or make them again:")
        lines += [f"  {e['path']} ({e['format']}, {e['plan']}, {e['time']})" for e in exports]
    show_result(done, json, *lines)


@app.command(epilog="Example: tailwise relocate /mnt/old/shards /data/shards")
def relocate(
    old: Annotated[str, typer.Argument(help="A source's old path, or a folder above it.")],
    new: Annotated[str, typer.Argument(help="Where that is now.")],
    pool: o.Pool = None,
    json: o.Json = False,
) -> None:
    """Point the pool and its plans at sources that have moved."""
    done = tailwise.relocate(old, new, pool or o.DEFAULT_POOL)
    show_result(
        done, json, f"Now reading {counted(done['sources'], 'sources')} from {done['new']}."
    )


@app.command(epilog="Example: tailwise prune --keep 2")
def prune(
    plans: Annotated[
        list[str] | None, typer.Argument(metavar="PLAN", help="A name, or a version: default@3.")
    ] = None,
    keep: Annotated[int | None, typer.Option(metavar="N", help="Keep each name's newest.")] = None,
    pool: o.Pool = None,
    json: o.Json = False,
) -> None:
    """Delete plans, and free the files that nothing uses."""
    done = tailwise.prune(*plans or [], pool=pool or o.DEFAULT_POOL, keep=keep)
    deleted = ", ".join(done["deleted"]) or "no plan"
    show_result(done, json, f"Deleted {deleted}, and freed {decimal(done['freed_bytes'])}.")
