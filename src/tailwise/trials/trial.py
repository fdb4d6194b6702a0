"""Plans side by side: the same probes, seeds and held-out samples, and as many samples seen."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.columns.view import View
from tailwise.devices import one_core_per_thread
from tailwise.errors import notice, require
from tailwise.plans.plan import Plan
from tailwise.progress import progress
from tailwise.store.snapshot import Snapshot
from tailwise.trials.held_out_set import HeldOutSet, hold_out
from tailwise.trials.improvement import improvement
from tailwise.trials.probes import LinearProbe, PairProbe
from tailwise.trials.training_data import TrainingData, targets

SURVEYED, SCALED_BY, FEWEST = 200_000, 4096, 50
MOST_CLASSES = 50_000


def compare(
    pool: Snapshot,
    plans: Mapping[str, Plan],
    target: str,
    samples: int,
    seeds: int,
    test: Snapshot | None,
) -> list[dict[str, Any]]:
    """Each plan's metrics, and its improvement on the first. Without `test`, rows are held out."""
    rows, known = _survey(pool, target)
    require(
        len(rows) >= FEWEST,
        f"{pool.root} has {len(rows):,} samples with a vector and a {target}, and a trial needs "
        f"{FEWEST}. Check `tailwise status`, or --target.",
    )
    require(
        len(pc.unique(known)) > 1,
        f"All samples of {pool.root} have the same {target}, so a probe has nothing to tell apart.",
    )
    stored, classes = (
        pool.array("image_vectors"),
        (pc.max(pool.lookup("classes")["label"]).as_py() or 0) + 1,
    )
    require(
        target != "label" or classes <= MOST_CLASSES,
        f"The labels run to {classes - 1:,}, and a trial takes {MOST_CLASSES:,} classes at most.",
    )
    seen, metrics = stored[rows[:: -(-len(rows) // SCALED_BY)]], np.empty((len(plans), seeds, 2))
    fixed = _from_set(test, pool, target, known) if test else None
    originals = np.flatnonzero(View(pool, rows).duplicate_of.is_null())
    with one_core_per_thread(), progress("Trying", metrics[..., 0].size, "probes") as advance:
        for seed in range(seeds):
            held_out, held = fixed, originals[:0]
            if not held_out:
                held = originals[hold_out(known.take(originals), np.random.default_rng(seed))]
                require(len(held), "No class has a sample to spare. Name a set with --eval.")
                held_out = HeldOutSet.of(stored[rows[held]], known.take(held), known)
            data, chance = TrainingData(pool, target, rows[held]), held_out.chance
            for i, plan in enumerate(plans.values()):
                probe = (
                    LinearProbe(seen, classes)
                    if target == "label"
                    else PairProbe(seen, known, seed)
                )
                probe.learn(data.of(plan, seed, samples), samples)
                metrics[i, seed] = held_out.metrics(probe)
                advance(1)
    if metrics[..., 0].mean(1).max() < 1.5 * chance:
        notice(
            "No probe did much better than guessing, so the results say little. Give more --samples"
            + (", and check that the set's vectors come from the pool's model." if fixed else ".")
        )
    return [
        {
            "plan": name,
            "all": improvement(own[:, 0], metrics[0, :, 0]),
            "rare": improvement(own[:, 1], metrics[0, :, 1]),
        }
        for name, own in zip(plans, metrics, strict=True)
    ]


def commonest_target(pool: Snapshot) -> str:
    """Captions, unless labels are twice as common."""
    captioned, labelled = (len(_survey(pool, target)[0]) for target in ("caption", "label"))
    return "caption" if 2 * captioned > labelled else "label"


def _survey(pool: Snapshot, target: str) -> tuple[np.ndarray[Any, Any], pa.Array]:
    """A sample of the kept rows that have a vector and a target, and those targets."""
    random = np.random.default_rng(0)
    view = View(pool, np.sort(random.choice(pool.rows, min(pool.rows, SURVEYED), replace=False)))
    own = targets(view, target)
    usable = view.readable & ~view.dropped & ~view.pending & np.asarray(own.is_valid())
    return view.rows[usable], own.filter(usable)


def _from_set(test: Snapshot, pool: Snapshot, target: str, known: pa.Array) -> HeldOutSet:
    """Classes are matched by name. For a captioned pool, a class's name serves as its caption."""
    whole = View(test)
    view = View(test, np.flatnonzero(whole.readable & ~whole.dropped))
    names = view.name_of(view.label).combine_chunks().cast(pa.large_string())
    if target == "label":
        classes = pool.lookup("classes")
        places = pc.index_in(names, classes["name"].combine_chunks().cast(pa.large_string()))
        own = classes["label"].combine_chunks().cast(pa.int64()).take(places)
    else:
        own = pc.coalesce(targets(view, target), names)
    rows, own = view.rows[np.asarray(own.is_valid())], own.drop_null()
    require(
        len(pc.unique(own)) > 1,
        "The evaluation set needs pictures of two or more "
        + (
            "classes that are named as in the pool."
            if target == "label"
            else "captions or classes."
        ),
    )
    some = hold_out(own, np.random.default_rng(0), gently=False)
    return HeldOutSet.of(test.array("image_vectors")[rows[some]], own.take(some), known)
