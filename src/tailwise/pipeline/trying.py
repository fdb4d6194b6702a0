"""`trial`: which plans, on what, and for how long."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.errors import notice, require
from tailwise.models.loaded import Models
from tailwise.pipeline.run import Sources, patterns
from tailwise.plans.plan import Plan
from tailwise.plans.settings import PlanSettings
from tailwise.stages import embed
from tailwise.stages.plan import has_todays_samples
from tailwise.store.manifest import MANIFEST, Column
from tailwise.store.plans import open_plan
from tailwise.store.snapshot import Snapshot
from tailwise.store.view import scan
from tailwise.store.writer import writing

BASELINE, TARGETS = "random rotation", ("caption", "label")
SEEDS, EPOCHS, FEW_SAMPLES, MOST_SAMPLES = 5, 2, 200, 1_000_000


def trial(
    *plans: str,
    pool: str | os.PathLike[str] = "pool",
    eval: Sources | None = None,
    target: str | None = None,
    samples: int | None = None,
    seeds: int = SEEDS,
    device: str | None = None,
) -> dict[str, Any]:
    """Compare the named plans, or the newest version of each, with random rotation.

    Each head sees `samples`: by default two epochs of the first plan, up to a million.
    """
    now = Snapshot.open(Path(pool).expanduser())
    embed.require_vectors(now)
    require(
        target in (None, *TARGETS), f"There is no target {target!r}. Use {' or '.join(TARGETS)}."
    )
    require(
        isinstance(seeds, Integral) and 3 <= seeds <= 1000,
        f"seeds is {seeds}. Give 3 to 1,000: fewer cannot tell a lead from noise.",
    )
    require(
        samples is None or (isinstance(samples, Integral) and samples >= 1),
        f"samples is {samples}. Give a whole number, 1 or more.",
    )
    saved = [open_plan(now, name) for name in plans or list(now.manifest.plans) or ["default"]]
    samples = samples or min(EPOCHS * saved[0].epoch_length, MOST_SAMPLES)
    if stale := [plan.version for plan in saved if not has_todays_samples(now, plan)]:
        notice(
            f"The pool has changed since {', '.join(stale)}, and random rotation draws from it as "
            "it is now. For a fair trial, make those plans again."
        )
    if samples < FEW_SAMPLES:
        notice(f"Each head sees only {samples:,} samples. Choose another number with --samples.")
    kept = np.concatenate([~view.dropped & ~view.held_back for view in scan(now)])
    baseline = Plan.from_strata(kept.astype(np.int8) - 1, PlanSettings(method="random"))
    compared = {BASELINE: baseline} | {plan.version: plan for plan in saved}

    from tailwise.trials.trial import commonest_target, compare  # torch takes over a second

    target = target or commonest_target(now)
    with _test_set(now, eval, device) as test:
        results = compare(now, compared, target, samples, seeds, test)
    for result in results:
        result["method"] = compared[result["plan"]].settings.method
    return {"target": target, "samples": samples, "seeds": seeds, "plans": results}


@contextmanager
def _test_set(
    pool: Snapshot, sources: Sources | None, device: str | None
) -> Iterator[Snapshot | None]:
    """Another pool, or sources, which the pool's own encoder embeds."""
    if not (named := patterns([sources or []])):
        yield None
        return
    made_by = pool.column("image").made_by
    if ((root := Path(named[0]).expanduser()) / MANIFEST).exists():
        require(
            not root.samefile(pool.root),
            "--eval names the pool that the heads learn from. Leave it out to hold samples out.",
        )
        embed.require_vectors(other := Snapshot.open(root))
        require(
            other.column("image").made_by["identity"] == made_by["identity"],
            f"The vectors of {root} and {pool.root} come from different encoders or sizes. Name "
            "the set's own files, or embed it as the pool was.",
        )
        yield other
        return
    require(
        not embed.is_given(pool),
        f"There is no pool at {named[0]}. This pool's vectors come from --embeddings, so pictures "
        "cannot be embedded for it. Make a pool of the set's vectors, and name its folder.",
    )

    from tailwise.evaluation import sets

    with sets.opened(named, {}) as (view, _), writing(view.pool.root) as writer:
        writer.commit({"image": Column(made_by=made_by)})
        embed.embed(writer, embed.recorded(pool), models=Models(device))
        yield writer.now
