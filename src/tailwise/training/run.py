"""A run's folder: what it was started with, its stages' models, and going on after a stop."""

import json
import os
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from tailwise.errors import TailwiseError, counted, require
from tailwise.feed import run_record
from tailwise.feed.captions import require_texts
from tailwise.models.weights import find_model
from tailwise.store.files import sync_folder
from tailwise.store.snapshot import Snapshot
from tailwise.training import metrics
from tailwise.training.loop import Loop, explaining_errors
from tailwise.training.objective import Objective
from tailwise.training.ranks import joined
from tailwise.training.recipe import FREE, Recipe
from tailwise.versions.saved_plan import SavedPlan, open_plan, with_pictures

OBJECTIVES = {"clip": "Clip", "blip": "Blip", "classifier": "Classifier"}
RECORD, LOCK = run_record.FILE, "lock"


def run(
    pool: Snapshot,
    wanted: str | None,
    recipe: Recipe,
    out: Path,
    device: str | None,
) -> dict[str, Any]:
    kind: type[Objective] = getattr(
        import_module(f"tailwise.training.{recipe.objective}"), OBJECTIVES[recipe.objective]
    )
    models = [out / f"stage-{number}" for number in range(1, len(recipe.stages))] + [out / "model"]
    with joined(device) as ranks, _stopping() as stop, ExitStack() as held:
        name = ranks.by_first(lambda: _claim(out, pool, wanted, recipe, ranks.count, held))
        loop = Loop(recipe, open_plan(Snapshot.open(pool.root), name), out, ranks, stop)
        for number, stage in enumerate(recipe.stages, 1):
            if ranks.by_first(models[number - 1].exists):
                continue
            start = (
                models[number - 2] if number > 1 else ranks.by_first(partial(_start, loop, kind))
            )
            torch.manual_seed(recipe.seed)
            with explaining_errors(recipe):
                model = kind(start, recipe, stage, loop.plan)
            if not loop.run(number, model):
                break
            ranks.by_first(partial(_publish, model, models[number - 1], loop.checkpoint_of(number)))
        finished = ranks.by_first(models[-1].exists)
        last = ranks.by_first(lambda: metrics.read(out)[-1])
    return {
        "model": str(models[-1]) if finished else None,
        "plan": loop.plan.version,
        "rank": ranks.rank,
        **last,
    }


def _claim(
    out: Path, pool: Snapshot, wanted: str | None, recipe: Recipe, ranks: int, held: ExitStack
) -> str:
    """The plan version to train from: for a run that goes on, the one that it began with."""
    began = run_record.read(out)
    require(
        "recipe" in began
        if began
        else not out.exists()
        or (out.is_dir() and set(os.listdir(out)) <= {LOCK, f".{RECORD}.draft"}),
        f"{out} is not a training run, and not an empty folder. Name a new folder with --out.",
    )
    plan = with_pictures(run_record.plan_of(pool, wanted, began), "Training")
    _check(plan, recipe, ranks)
    out.mkdir(parents=True, exist_ok=True)
    try:
        held.enter_context(FileLock(out / LOCK, timeout=0))
    except Timeout:
        raise TailwiseError(f"Another run is training in {out}. Wait for it to end.") from None
    settings = json.loads(json.dumps(asdict(recipe)))
    if began and any(out.rglob("*.safetensors")):  # before that, nothing is lost by a change
        old, new = _flat(began["recipe"]), _flat(settings)
        for name in sorted(n for n in old.keys() | new if old.get(n) != new.get(n)):
            raise TailwiseError(
                f"The run in {out} began with {name} = {old.get(name)}, not {new.get(name)}. Go on "
                "with its own settings, or name a new folder with --out."
            )
    run_record.write(out, plan, recipe=settings)
    return plan.name_to_reopen


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    stages = {
        f"stages.{i}.{n}": v for i, s in enumerate(settings["stages"], 1) for n, v in s.items()
    }
    return {
        n: v for n, v in {**settings, **stages}.items() if n.split(".")[-1] not in (*FREE, "stages")
    }


def _check(plan: SavedPlan, recipe: Recipe, ranks: int) -> None:
    for stage in recipe.stages:
        require(
            stage.batch % ranks == 0 and stage.batch <= min(plan.epoch_lengths),
            f"A batch of {stage.batch:,} must divide among {ranks} ranks and fit an epoch of "
            f"{min(plan.epoch_lengths):,}. Choose another with --set batch=N.",
        )
    unlabelled = plan.facts.without_label
    if recipe.objective == "classifier":
        require(
            not unlabelled,
            f"In {plan.version}, {counted(unlabelled, 'samples have')} no label. Leave those out "
            'with `tailwise plan --where "label is not null"`.',
        )
    else:
        require_texts(plan)


def _start(loop: Loop, kind: type[Objective]) -> Path:
    """The folder of the model that the first stage begins with."""
    recipe = loop.recipe
    if recipe.pretrained:
        folder, library = find_model(recipe.pretrained)
        needed = {"clip": "open_clip", "blip": "transformers", "classifier": "timm"}[
            recipe.objective
        ]
        require(
            library == needed,
            f"{recipe.pretrained} is a model of {library}, and the objective {recipe.objective} "
            f"starts from one of {needed}.",
        )
        return folder
    folder = loop.out / "start"
    if not loop.checkpoint_of(1).exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with explaining_errors(recipe):
            kind.describe(folder, recipe, loop.plan)
    return folder


def _publish(model: Objective, folder: Path, checkpoint: Path) -> None:
    draft = folder.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    model.save(draft)
    shutil.copy(folder.parent / RECORD, draft)
    for path in [*draft.iterdir(), draft]:
        sync_folder(path)
    draft.rename(folder)
    sync_folder(folder.parent)
    checkpoint.unlink(missing_ok=True)
    shutil.rmtree(folder.parent / "start", ignore_errors=True)


@contextmanager
def _stopping() -> Iterator[threading.Event]:
    """SIGTERM and Ctrl-C ask for a checkpoint after this step. A second Ctrl-C ends at once."""
    stop = threading.Event()

    def ask(number: int, _: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    numbers = (signal.SIGTERM, signal.SIGINT) * (
        threading.current_thread() is threading.main_thread()
    )
    with ExitStack() as stack:
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, ask))
        yield stop
