"""The neighbours' vote on the labels of new rows. Earlier verdicts stand."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailwise.progress import progress
from tailwise.store.schemas import SCHEMAS
from tailwise.store.stored import Mask, mask
from tailwise.store.view import View, scan
from tailwise.store.writer import Writer
from tailwise.tasks import Map


def vote(writer: Writer, run: Map) -> None:
    pool, column = writer.now, writer.now.column("votes")
    stop = pool.column("image").rows
    made_by = {"edition": column.made_by.get("edition", 0), "quick_look": pool.is_quick_look}
    made_by["absent"] = [pool.extent()["losses"], pool.rules["excluding"]]
    absent_changed = made_by["absent"] != column.made_by.get("absent")
    if column.rows == stop and not absent_changed:
        return
    # All vote again if too few did, or if rows are back that were missing or excluded then.
    if column.made_by.get("quick_look") or (absent_changed and any(map(_passed_over, scan(pool)))):
        column = column.emptied()
        made_by["edition"] += 1
    writer.commit({"votes": replace(column, made_by=made_by)})
    if column.rows == stop:
        return
    pool = writer.now
    rows = np.concatenate([view.rows[_voters(view)] for view in scan(pool, column.rows)])
    unjudged = np.ones(stop - column.rows, bool)
    unjudged[rows - column.rows] = False
    outvoted, labels = np.zeros(stop - column.rows, bool), np.full(stop - column.rows, -1, np.int32)
    files = column.files
    if len(rows):
        from tailwise.vectors import labels as voting  # torch takes over a second
        from tailwise.vectors.rows import UnitRows

        def label_of(some: np.ndarray) -> np.ndarray:
            view = View(pool, some)
            trusted = view.usable & ~mask(view.field("votes", "outvoted").fill_null(False))
            return np.where(trusted, view.samples["label"].fill_null(-1), -1).astype(np.int64)

        state = {name: pool.file(file) for name, file in files.items()}
        jury = voting.Jury(UnitRows(pool.array("image")), label_of, state, run)
        with progress("Voting", len(rows), "labels") as advance:
            outvoted[rows - column.rows], labels[rows - column.rows] = jury.judge(rows, advance)
        files = writer.saved("votes", jury.state())
    fields = [pa.array(outvoted, mask=unjudged), pa.array(labels, mask=labels < 0)]
    table = pa.table(fields, schema=SCHEMAS["votes"])
    writer.commit({"votes": replace(writer.appended("votes", table), files=files)})


def _voters(view: View) -> Mask:
    return view.usable & mask(view.samples["label"].is_valid())


def _passed_over(view: View) -> bool:
    unjudged = view.reached("votes") & mask(view.field("votes", "outvoted").is_null())
    return bool(np.any(unjudged & _voters(view)))
