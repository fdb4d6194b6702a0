"""A pool's rows as a probe sees them, in the order that a plan draws them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.columns.view import View
from tailwise.errors import require
from tailwise.plans.plan import Plan
from tailwise.store.snapshot import Snapshot
from tailwise.tasks import spans
from tailwise.trials.held_out_set import Ints
from tailwise.trials.probes import Targets, Vectors
from tailwise.versions.saved_plan import SavedPlan

PART_ROWS = 2**15


def targets(view: View, target: str, turn: int = 0) -> pa.Array:
    """Null where a row has none. A row with several captions gives them in turn."""
    if target == "label":
        return view.label.combine_chunks().cast(pa.int64())
    captions = view.caption_in_turn(np.full(len(view.rows), turn)).combine_chunks()
    captions = pc.utf8_trim_whitespace(captions.cast(pa.large_string()))
    return pc.if_else(pc.equal(captions, ""), None, captions)


@dataclass(frozen=True)
class TrainingData:
    """`held` rows are passed over, and so are their duplicates."""

    pool: Snapshot
    target: str
    held: Ints

    def of(self, plan: Plan, seed: int, samples: int) -> Iterator[tuple[Vectors, Targets]]:
        """The plan's first samples under another seed, with the captions that it has pinned."""
        pinned = plan.pinned if isinstance(plan, SavedPlan) else self.pool
        seeded = Plan(plan.strata, replace(plan.settings, seed=seed), plan.pool_rows)
        stored = self.pool.array("image_vectors").padded(self.pool.rows)
        for number in count():
            epoch, before = seeded.epoch(number), samples
            for span in spans(0, len(epoch), PART_ROWS):
                rows = np.asarray(epoch[span], np.int64)
                originals = np.asarray(View(self.pool, rows).duplicate_of.fill_null(-1))
                own, vectors = targets(View(pinned, rows), self.target, number), stored[rows]
                usable = np.asarray(own.is_valid()) & vectors.view(np.uint16).any(1)
                usable &= ~np.isin(rows, self.held) & ~np.isin(originals, self.held)
                places = np.flatnonzero(usable)[:samples]
                yield vectors[places], own.take(places)
                if not (samples := samples - len(places)):
                    return
            require(
                samples < before,
                f"An epoch of {plan.version} has no sample with a vector and a {self.target} that "
                "is not held out. Compare other plans, or choose another --target.",
            )
