"""Withdraw: erase some rows from the pool and from every plan, in one commit."""

from dataclasses import replace

import numpy as np

from tailwise import graph
from tailwise.columns import metadata
from tailwise.columns.rules import Withdrawals, withdrawal_count
from tailwise.errors import notice
from tailwise.graph import KEEP, Eraser, Erasure, Ints
from tailwise.steps.blocklist import Blocklist, erased
from tailwise.steps.cluster import Cluster
from tailwise.steps.embed import Embed
from tailwise.steps.exclude import Exclude
from tailwise.steps.gain import Gain
from tailwise.steps.held_out import DropHeldOutCopies
from tailwise.steps.recaption import Recaption, ScoreNewCaptions
from tailwise.steps.vote import Vote
from tailwise.store.checksums import DamagedFile
from tailwise.store.files import write_array
from tailwise.store.plan_records import PlanRecord, all_versions, without_versions
from tailwise.store.writer import Writer

# Every column that is not named here is blanked.
ERASURES = {
    "samples": Erasure(part=erased, files=graph.keeping_files),
    "metadata": Erasure(
        part=lambda part, rows: metadata.replaced(part, rows, metadata.blank(len(rows)))
    ),
    **dict.fromkeys(["retired", "blocked", "picture_checksums"], KEEP),
}
for step in DropHeldOutCopies, Embed, Exclude, Vote, Recaption, ScoreNewCaptions, Gain, Cluster:
    ERASURES |= step.writes


def withdraw(writer: Writer, rows: Ints, blocklist: Blocklist) -> None:
    pool, eraser = writer.now, Eraser(writer, rows, ERASURES)
    columns = eraser.erased(pool.manifest).columns | {"blocked": blocklist.column(writer)}
    plans, damaged = {name: dict(versions) for name, versions in pool.manifest.plans.items()}, []
    for version, file in all_versions(pool.manifest):
        name, _, number = version.partition("@")
        try:
            record = PlanRecord.read(pool, file)
            record = replace(record, pins=eraser.erased(record.pins))
            plans[name][number] = _with_rows_gone(writer, record, rows).write(pool.root, name)
        except DamagedFile as error:
            damaged.append(version)
            cause = f"{error.path} is {error.fault}"
            notice(f"{version} is deleted, since nothing can be erased from it: {cause}.")
    graph.record_state(writer, "withdraw", Withdrawals(rows=withdrawal_count(pool) + len(rows)))
    writer.commit(columns, **without_versions(replace(pool.manifest, plans=plans), damaged))


def _with_rows_gone(writer: Writer, record: PlanRecord, rows: Ints) -> PlanRecord:
    arrays = {name: writer.now.file(file) for name, file in record.arrays.items()}
    places = np.flatnonzero(np.isin(arrays["members"], rows))
    file = write_array(writer.root, "plan-gone", np.union1d(places, arrays.get("gone", places)))
    return replace(record, arrays=record.arrays | {"gone": file})
