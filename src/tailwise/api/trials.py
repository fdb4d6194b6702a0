"""`trial`: which plans, on what, and for how long."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from tailwise.api.options import Sources, patterns
from tailwise.columns.rules import EncoderState
from tailwise.columns.view import scan
from tailwise.errors import notice, require
from tailwise.models.identity import is_same_model
from tailwise.models.loaded import Models
from tailwise.options import POOL, Device, Option, PoolFolder
from tailwise.plans.plan import Plan
from tailwise.plans.settings import PlanSettings
from tailwise.steps import embed
from tailwise.steps.resources import Resources
from tailwise.store.manifest import MANIFEST
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import writing
from tailwise.versions.saved_plan import open_plan

BASELINE, TARGETS = "random rotation", ("caption", "label")
SEEDS, EPOCHS, FEW_SAMPLES, MOST_SAMPLES = 5, 2, 200, 1_000_000


def trial(
    *plans: Annotated[
        str, Option("Names or versions.", "PLAN", "all plans", repeated=True, positional=True)
    ],
    pool: PoolFolder = POOL,
    eval: Annotated[
        Sources | None,
        Option("The set to score on.", "SOURCE|POOL", "held-out samples", repeated=True),
    ] = None,
    target: Annotated[
        str | None, Option("What the probes learn.", "caption|label", "caption, if most have one")
    ] = None,
    samples: Annotated[
        int | None, Option("How many each probe sees.", "N", "two epochs, up to a million")
    ] = None,
    seeds: Annotated[int, Option("How often each plan is tried.", "N")] = SEEDS,
    device: Device = None,
) -> dict[str, Any]:
    """Compare the named plans, or the newest version of each, with random rotation.

    Each probe sees `samples`: by default two epochs of the first plan, up to a million.
    """
    now = Snapshot.open(Path(pool).expanduser())
    embed.require_vectors(now)
    require(
        target in (None, *TARGETS), f"There is no target {target!r}. Use {' or '.join(TARGETS)}."
    )
    require(
        isinstance(seeds, Integral) and 3 <= seeds <= 1000,
        f"seeds is {seeds}. Give 3 to 1,000: fewer cannot tell an improvement from noise.",
    )
    require(
        samples is None or (isinstance(samples, Integral) and samples >= 1),
        f"samples is {samples}. Give a whole number, 1 or more.",
    )
    saved = [open_plan(now, name) for name in plans or list(now.manifest.plans) or ["default"]]
    samples = samples or min(EPOCHS * saved[0].epoch_length, MOST_SAMPLES)
    if stale := [plan.version for plan in saved if not plan.has_same_samples(now)]:
        notice(
            f"The pool has changed since {', '.join(stale)}, and random rotation draws from it as "
            "it is now. For a fair trial, make those plans again."
        )
    if samples < FEW_SAMPLES:
        notice(f"Each probe sees only {samples:,} samples. Choose another number with --samples.")
    kept = np.concatenate([view.drawable for view in scan(now)])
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
    if not (named := patterns(sources or [])):
        yield None
        return
    if ((root := Path(named[0]).expanduser()) / MANIFEST).exists():
        require(
            not root.samefile(pool.root),
            "--eval names the pool that the probes learn from. Leave it out to hold samples out.",
        )
        embed.require_vectors(other := Snapshot.open(root))
        require(
            is_same_model(*(own.state("embed", EncoderState).identity for own in (pool, other))),
            f"The vectors of {root} and {pool.root} come from different encoders or sizes. Name "
            "the set's own files, or embed it as the pool was.",
        )
        yield other
        return
    require(
        not embed.has_given_vectors(pool),
        f"There is no pool at {named[0]}. This pool's vectors come from --embeddings, so pictures "
        "cannot be embedded for it. Make a pool of the set's vectors, and name its folder.",
    )

    from tailwise.evaluation import sets

    with sets.opened(named, {}) as (view, _), writing(view.pool.root) as writer:
        embed.embed_like(pool, writer, Resources(models=Models(device)))
        yield writer.now
