"""The neighbours' vote on the labels of new rows. Earlier verdicts stand."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tailwise import graph
from tailwise.columns import inputs
from tailwise.columns.schemas import table_of
from tailwise.columns.stored import Mask, mask
from tailwise.columns.view import View, scan
from tailwise.graph import Erasure, Ints, Step
from tailwise.progress import progress
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer
from tailwise.tasks import Map


@dataclass(frozen=True, kw_only=True)
class VoteState:
    quick_look: bool = False


class Vote(Step):
    name = "vote"
    reads = ("image_vectors", "labels", *inputs.USABLE)
    writes = {"votes": Erasure(files=graph.keeping_files)}  # those hold only sums over rows

    def __init__(self, run: Map) -> None:
        self._run = run

    def can_continue(self, pool: Snapshot) -> bool:
        """All vote again if too few did, or if rows are back that were missing then."""
        if pool.state(self.name, VoteState).quick_look:
            return False
        has_removals = "removals" in inputs.changed(pool, pool.step(self.name).inputs)
        return not (has_removals and any(map(_was_passed_over, scan(pool))))

    def update(self, writer: Writer) -> None:
        pool, column = writer.now, writer.now.column("votes")
        start, stop = column.rows, pool.column("image_vectors").rows
        if start == stop:
            return
        rows = np.concatenate([view.rows[_voters(view)] for view in scan(pool, start)])
        unjudged, outvoted = np.ones(stop - start, bool), np.zeros(stop - start, bool)
        labels, files = np.full(stop - start, -1, np.int32), column.files
        if len(rows):
            unjudged[rows - start] = False
            outvoted[rows - start], labels[rows - start], files = self._judged(writer, rows)
        fields = pa.array(outvoted, mask=unjudged), pa.array(labels, mask=labels < 0)
        votes = writer.appended("votes", table_of("votes", *fields))
        graph.record_state(writer, self.name, VoteState(quick_look=pool.is_quick_look))
        writer.commit({"votes": replace(votes, files=files)})

    def _judged(self, writer: Writer, rows: Ints) -> tuple[Mask, np.ndarray, dict[str, str]]:
        """Whether each row is outvoted, the label that won, and the files of the jury's state."""
        from tailwise.vectors.labels import Jury  # torch takes over a second
        from tailwise.vectors.rows import UnitRows

        pool = writer.now

        def label_of(some: Ints) -> Ints:
            view = View(pool, some)
            trusted = view.usable & ~mask(view.field("votes", "outvoted").fill_null(False))
            return np.where(trusted, view.samples["label"].fill_null(-1), -1).astype(np.int64)

        state = {name: pool.file(file) for name, file in pool.column("votes").files.items()}
        jury = Jury(UnitRows(pool.array("image_vectors")), label_of, state, self._run)
        with progress("Voting", len(rows), "labels") as advance:
            outvoted, labels = jury.judge(rows, advance)
        return outvoted, labels, writer.saved("votes", jury.state())


def _voters(view: View) -> Mask:
    return view.usable & mask(view.samples["label"].is_valid())


def _was_passed_over(view: View) -> bool:
    unjudged = view.reached("votes") & mask(view.field("votes", "outvoted").is_null())
    return bool(np.any(unjudged & _voters(view)))
