"""What reading a source again does to the rows that the pool has from it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise import graph
from tailwise.columns import metadata
from tailwise.columns.schemas import table_of
from tailwise.columns.stored import Mask, mask
from tailwise.columns.view import SOURCE_MISSING, View
from tailwise.errors import counted, notice
from tailwise.graph import Ints
from tailwise.steps.blocklist import erased
from tailwise.store.manifest import Column
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import overlaid, take
from tailwise.store.writer import Writer

# The fields that depend on how a source is read, with the inputs that stand for them.
TEXT_FIELDS = {"captions": "captions", "label": "labels"}


class Revisions:
    """A sample whose metadata has changed keeps its row. So does one whose caption or label has,
    if the source was read another way. Any other change retires the row, so that an edit to one
    caption does not make all captions' scores stale.
    """

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self.retired: list[int] = []
        self._metadata: list[tuple[Ints, pa.Table]] = []
        self._samples: list[tuple[Ints, pa.Table]] = []
        self._rewritten: set[str] = set()

    def compare(
        self, path: str, ranges: list[list[int]], samples: pa.Table, is_read_another_way: bool
    ) -> Mask:
        """Note what becomes of the source's rows. Return which of its samples are new."""
        view = View(self._writer.now, _rows_in(ranges))
        # A row that the encoder passed over while its source was missing needs a new one.
        passed_over = mask(pc.equal(view.picture_problem, SOURCE_MISSING).fill_null(False))
        live = View(view.pool, view.rows[~view.retired & ~passed_over])
        if is_read_another_way:
            samples = _with_withdrawn_erased(samples, live)
        own, fields = metadata.split(samples)
        ignored = list(TEXT_FIELDS) if is_read_another_way else []
        known = dict(zip(_records(live.samples, ignored), live.rows.tolist(), strict=True))
        rows = np.fromiter((known.pop(record, -1) for record in _records(own, ignored)), np.int64)
        is_new = rows < 0
        self._metadata.append((rows[~is_new], fields.filter(~is_new)))
        if is_read_another_way:
            self._note_texts(View(view.pool, rows[~is_new]), own.filter(~is_new))
        if known:
            notice(
                f"{path} has changed: {len(known):,} of its rows are dropped, and "
                f"{counted(is_new.sum(), 'samples are')} new or read anew."
            )
        self.retired += [*known.values(), *view.rows[~view.retired & passed_over].tolist()]
        return is_new

    def _note_texts(self, old: View, new: pa.Table) -> None:
        changed = {name for field, name in TEXT_FIELDS.items() if old.samples[field] != new[field]}
        if changed:
            self._samples.append((old.rows, new))
            self._rewritten |= changed

    def stage(self) -> None:
        """The changes become part of the writer's next commit."""
        writer, columns = self._writer, dict[str, Column]()
        if lacking := writer.now.rows - writer.now.column("metadata").rows:
            writer.commit({"metadata": writer.appended("metadata", metadata.blank(lacking))})
        if self._metadata:
            rows, tables = zip(*self._metadata, strict=True)
            fields = metadata.stack(tables)

            def with_fields(old: pa.Table, local: Ints, places: Ints) -> pa.Table:
                names = metadata.changed_names(old, local, own := fields.take(places))
                self._rewritten.update(f"metadata.{name}" for name in names)
                return metadata.replaced(old, local, own) if names else old

            columns["metadata"] = writer.changed("metadata", np.concatenate(rows), with_fields)
        if self._samples:
            rows, tables = zip(*self._samples, strict=True)
            new = pa.concat_tables(tables)
            columns["samples"] = writer.changed(
                "samples",
                np.concatenate(rows),
                lambda old, local, places: overlaid(old, local, take(new, places)),
            )
        if self.retired:
            columns["retired"] = writer.appended("retired", table_of("retired", self.retired))
        graph.mark_rewritten(writer, self._rewritten)
        writer.stage_columns(columns)


def labelled_sources(pool: Snapshot) -> set[int]:
    samples = pool.samples
    return set(pc.unique(samples["source"].filter(samples["label"].is_valid())).to_pylist())


def metadata_names(pool: Snapshot, ranges: list[list[int]]) -> set[str]:
    """The fields in which some of these rows have a value."""
    rows, types = _rows_in(ranges), metadata.types(pool)
    rows = rows[rows < pool.rows]
    return {
        n for n, own in types.items() if metadata.read(pool, n, own, rows).null_count < len(rows)
    }


def _rows_in(ranges: list[list[int]]) -> Ints:
    return np.concatenate([np.empty(0, np.int64), *(np.arange(*span) for span in ranges)])


def _with_withdrawn_erased(samples: pa.Table, live: View) -> pa.Table:
    """The blocklist knows some rows without pictures by their captions, which may be others now."""
    place = ["key", "occurrence", "length"]
    withdrawn = set(_records(live.samples.filter(live.withdrawn).select(place), []))
    withdrawn = {record for record in withdrawn if not record[-1]}
    if not withdrawn:
        return samples
    is_withdrawn = [record in withdrawn for record in _records(samples.select(place), [])]
    return erased(samples, np.flatnonzero(is_withdrawn))


def _records(samples: pa.Table, ignored: list[str]) -> Iterator[tuple[Any, ...]]:
    """Each sample's fields, in a form that can be hashed."""
    for batch in samples.drop_columns(ignored).to_batches(2**16):
        columns = batch.to_pydict()
        if "captions" in columns:
            columns["captions"] = map(tuple, columns["captions"])
        yield from zip(*columns.values(), strict=True)
