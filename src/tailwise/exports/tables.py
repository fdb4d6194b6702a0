"""Tables: open_clip's list of files, and every column in Parquet."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tailwise.columns.table import PINNED, Columns
from tailwise.columns.view import View
from tailwise.errors import TailwiseError, notice, require
from tailwise.exports.request import PROBE, Output, Request, captioned, mean_bytes
from tailwise.remote import is_remote
from tailwise.store.snapshot import Snapshot
from tailwise.tasks import spans
from tailwise.versions.saved_plan import with_pictures

ROW_GROUP = 2**18
CSV = pa.schema({"filepath": pa.string(), "title": pa.string()})
# What pandas reads as a missing value, quoted or not, and what a spreadsheet would run.
MISREAD = (
    r"^(|#N/A( N/A)?|#NA|-?1\.#(IND|QNAN)|-?(NaN|nan)|<NA>|N/A|n/a|NA|NULL|null|None)$|^[-=+@\t\r]"
)


def csv(request: Request) -> Output:
    """Tab-separated, with the epochs one after another."""
    plan = with_pictures(request.plan, "A csv export")
    kinds = request.pool.lookup("sources")["kind"]
    require(
        not any(map(is_remote, plan.roots)),
        "open_clip's table names local files, and this pool has sources in object storage. Use "
        "--format webdataset, or train with `tailwise open-clip`.",
    )
    for samples in (view.samples for view in request.views(request.drawable)):
        inside = pc.any(pc.or_kleene(samples["file"].is_null(), pc.greater(samples["offset"], 0)))
        require(
            not inside.as_py()
            and "stream" not in kinds.take(pc.unique(samples["source"])).to_pylist(),
            f"open_clip's table names a file for each picture, and some of {plan.version} lie "
            "inside tars or the pool. Use --format webdataset, or train with `tailwise open-clip`.",
        )

    def write(path: Path, advance: Callable[[int], None]) -> None:
        options, spaced = pyarrow.csv.WriteOptions(delimiter="\t", include_header=False), 0
        with path.open("wb") as file:
            file.write("\t".join(CSV.names).encode() + b"\n")
            for draws in (chunk for e in request.epochs for chunk in request.drawn(e)):
                view, titles = captioned(plan, draws)
                misread = pc.match_substring_regex(titles, MISREAD)
                titles = pc.if_else(misread, pc.binary_join_element_wise(" ", titles, ""), titles)
                pyarrow.csv.write_csv(
                    pa.table([_paths(request, view), titles], CSV.names), file, options
                )
                spaced += pc.sum(misread).as_py()
                advance(len(view.rows))
        if spaced:
            notice(
                f"{spaced:,} captions that are missing, or like NA or =1, begin with an added "
                "space, so that pandas and spreadsheets read them as text. open_clip's tokenizers "
                "strip it."
            )
        if len(request.epochs) > 1:
            notice("A table has no epochs: open_clip shuffles all its rows, and takes them as one.")

    each = mean_bytes(_paths(request, request.probe), request.probe.caption)
    return Output(request.draws, request.draws * each, write)


def _paths(request: Request, view: View) -> pa.ChunkedArray:
    try:
        files = view.samples["file"].cast(pa.string())
    except pa.ArrowInvalid:
        raise TailwiseError(
            "Some file names are not UTF-8, so a table cannot hold them. Use --format webdataset."
        ) from None
    roots = pa.array(request.plan.roots).take(view.samples["source"])
    return pc.if_else(
        pc.starts_with(files, "/"), files, pc.binary_join_element_wise(roots, files, "/")
    )


def parquet(request: Request) -> Output:
    """A line for each row that the pool had when the plan was made, drawn or not."""
    plan, table = request.plan, partial(_table, request.plan.pinned, request.pool)
    added = {"rate": plan.rates()} | ({"draws": request.counts()} if request.asked else {})

    def part(span: slice) -> tuple[slice, dict[str, Any]]:
        return span, {name: values[span] for name, values in added.items()}

    probe = table(part(slice(0, min(PROBE, plan.pool_rows))))

    def write(path: Path, advance: Callable[[int], None]) -> None:
        schema = probe.schema.with_metadata({"tailwise_plan": plan.version})
        with pq.ParquetWriter(path, schema, compression="zstd") as writer:
            for group in request.run(table, map(part, spans(0, plan.pool_rows, ROW_GROUP))):
                writer.write_table(group)
                advance(len(group))

    pq.write_table(probe, sink := pa.BufferOutputStream(), compression="zstd")
    return Output(plan.pool_rows, sink.tell() * plan.pool_rows / len(probe), write)


def _table(pinned: Snapshot, pool: Snapshot, part: tuple[slice, dict[str, Any]]) -> pa.Table:
    (span, added), columns = part, Columns(pool)
    then, now = View(pinned, span), View(pool, span)
    own = {n: columns.read(then if n in PINNED else now, n) for n in ["row", *columns.names]}
    if (withdrawn := now.withdrawn).any():  # a plan that was open then still has their captions
        own |= {n: pc.if_else(withdrawn, columns.read(now, n), own[n]) for n in PINNED}
    return pa.table(own | added)
