"""`train` and `evaluate`. What they need is an extra, and takes seconds to import."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from tailwise.api.job import job
from tailwise.api.options import OnDevice, SourceArguments, patterns
from tailwise.errors import needing, require
from tailwise.options import POOL, Device, Given, Option, PathName, PlanName, PoolFolder
from tailwise.sources.settings import ReadSettings
from tailwise.store.snapshot import Snapshot
from tailwise.training import recipe as recipes


def train(
    recipe: Annotated[PathName, Option(f"{', '.join(recipes.names())}, or a file.", "NAME|FILE")],
    out: Annotated[PathName, Option("The run's folder.", "DIR")],
    *,
    pool: PoolFolder = POOL,
    plan: PlanName = None,
    settings: Mapping[str, Any] | None = None,
    device: Device = None,
) -> dict[str, Any]:
    """Train, or go on with the run in `out`. The result's `model` is None if it was stopped."""
    chosen, now = recipes.load(recipe, settings), Snapshot.open(Path(pool).expanduser())
    with needing("train"):
        from tailwise.training.run import run

        return run(now, plan, chosen, Path(out).expanduser().absolute(), device)


@dataclass(frozen=True, kw_only=True)
class EvaluateJob(OnDevice, ReadSettings):
    GROUP = "Options"

    checkpoint: Annotated[
        PathName, Option("A run, a model's folder, or a hub name.", positional=True)
    ] = field(kw_only=False)
    sources: SourceArguments = field(default=(), kw_only=False)
    classes: Annotated[PathName | None, Option("The classes' names.", "FILE|imagenet")] = None
    templates: Annotated[
        PathName | None, Option("Prompts, with {c} for a class.", "TEXT|FILE|imagenet")
    ] = None
    pool: Annotated[
        PathName | None,
        Option("The pool whose class sizes tell head from tail.", "DIR", "the one trained on"),
    ] = None


@job(EvaluateJob)
def evaluate(options: EvaluateJob, given: Given) -> dict[str, Any]:
    """Accuracy where the set has labels, and retrieval where it has captions, in percent."""
    named = patterns(options.sources)
    require(named, "Name the set to evaluate on.")
    with needing("train"):
        from tailwise.evaluation.evaluate import evaluate

        return evaluate(
            os.fspath(options.checkpoint),
            named,
            {name: given[name] for name in given.keys() & ReadSettings.names()},
            classes=given.get("classes"),
            templates=given.get("templates"),
            pool=Path(options.pool).expanduser() if options.pool else None,
            device=options.device,
        )
