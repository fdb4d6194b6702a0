"""`curate`, and each of its steps alone. An option left out keeps the pool's recorded value."""

import os
import sys
from pathlib import Path

import pyarrow.compute as pc

from tailwise.api import reports
from tailwise.api.job import job
from tailwise.api.options import (
    AddJob,
    CleanJob,
    ClusterJob,
    CurateJob,
    EmbedJob,
    OnSources,
    PlanJob,
    ScoreJob,
    Sources,
    patterns,
)
from tailwise.api.pool import Pool
from tailwise.api.run import running_on
from tailwise.errors import require
from tailwise.filters import choice
from tailwise.models.settings import EmbedSettings
from tailwise.options import Given
from tailwise.sources import splits, vector_files
from tailwise.sources.discovery import Found, discover
from tailwise.sources.settings import ReadSettings, in_one_line
from tailwise.steps import ledger
from tailwise.steps.embed import require_vectors
from tailwise.store.manifest import MANIFEST, Manifest
from tailwise.store.snapshot import Snapshot
from tailwise.versions.making import DEFAULT, check_name
from tailwise.versions.saved_plan import SavedPlan, open_plan

LONG_RUN_ROWS = 1000  # before embedding more, `curate` says how it has read the sources


@job(CurateJob)
def curate(options: CurateJob, given: Given) -> Pool:
    """Add, embed, clean, score, cluster, plan and report. Only missing work is done."""
    check_name(name := options.name)
    choice.check(options)
    evaluation_sets = _evaluation_sets(options.exclude, options.root)
    found = _found(options, given)
    with running_on(options.root, given, create=bool(found)) as run:
        run.remember(name)
        run.change_evaluation_sets(evaluation_sets)
        run.add(found, options.limit)
        if run.pool.rows - run.pool.column("image_vectors").rows > LONG_RUN_ROWS:
            print(f"Read {in_one_line(ledger.roles(run.pool))}", file=sys.stderr, flush=True)
        run.check_filters(name)
        run.embed(rebuild=options.rebuild, same_model=options.same_model)
        run.exclude()
        run.clean(rebuild=options.rebuild)
        if options.score or run.needs_gains(name):
            run.score()
        run.cluster(options.memory, options.refit)
        run.plan(name)
        if options.report:
            reports.refresh(run.pool, name)
    return Pool(options.pool)


@job(AddJob)
def add(options: AddJob, given: Given) -> Pool:
    """Give each new sample of the sources a row in the pool."""
    found = _found(options, given)
    with running_on(options.root, given, create=bool(found)) as run:
        run.remember(DEFAULT)
        run.add(found, options.limit)
    return Pool(options.pool)


@job(EmbedJob)
def embed(options: EmbedJob, given: Given) -> Pool:
    """Give vectors to each row that lacks them."""
    with running_on(options.root, given) as run:
        run.embed(rebuild=options.rebuild, same_model=options.same_model)
    return Pool(options.pool)


@job(CleanJob)
def clean(options: CleanJob, given: Given) -> Pool:
    """Check captions and labels, and repair or drop those that are wrong. Embeds what it needs."""
    with running_on(options.root, {"clean": True} | given) as run:
        run.remember(DEFAULT)
        run.embed(rebuild=options.rebuild)
        run.exclude()
        run.clean(rebuild=options.rebuild)
    return Pool(options.pool)


@job(ScoreJob)
def score(options: ScoreJob, given: Given) -> Pool:
    """Give each accepted row its gain, and find duplicates and matches with `exclude`."""
    evaluation_sets = _evaluation_sets(options.exclude, options.root)
    with running_on(options.root, given) as run:
        require_vectors(run.pool)
        run.change_evaluation_sets(evaluation_sets)
        run.exclude()
        run.score()
    return Pool(options.pool)


@job(ClusterJob)
def cluster(options: ClusterJob, given: Given) -> Pool:
    """Give each row that lacks one a cluster. With `refit`, all clusters are fitted anew."""
    with running_on(options.root, given) as run:
        run.cluster(options.memory, options.refit)
    return Pool(options.pool)


@job(PlanJob)
def make_plan(options: PlanJob, given: Given) -> SavedPlan:
    """Make a new version of the plan, unless the newest is the same, and return it."""
    check_name(options.name)
    choice.check(options)
    with running_on(options.root, given) as run:
        run.plan(options.name)
        return open_plan(run.pool, options.name)


def _evaluation_sets(exclude: Sources | None, root: Path) -> list[Found] | None:
    """None leaves the pool's evaluation sets as they are; an empty list ends their exclusion."""
    if exclude is None or not (named := patterns(exclude)):
        return None
    if [os.fspath(pattern).lower() for pattern in named] == ["none"]:
        return []
    return discover(named, root, ReadSettings(split=splits.HELD_OUT))


def _found(options: OnSources, given: Given) -> list[Found]:
    """Without sources, embeddings bring their own samples to a pool that has no pictures."""
    named, root = patterns(options.sources), options.root
    now = Snapshot.open(root) if (root / MANIFEST).exists() else Snapshot(root, Manifest())
    has_pictures = bool(pc.max(now.samples["length"]).as_py())
    if given.get("embeddings"):
        array = now.settings("embed", EmbedSettings).updated(given).embeddings_array
        files = vector_files.find(given["embeddings"], array)
        if not (named or has_pictures):
            tables = {f: f.listing for f in files if f.listing and f.listing.suffix != ".txt"}
            return [
                Found(tables.get(f, f.image.path).resolve(), "table" if f in tables else "vectors")
                for f in files
            ]
    for name in given.keys() & {"limit", *ReadSettings.names()}:
        require(named, f"{name} applies to the sources being added. Name them.")
    found = discover(named, root, ledger.recorded(now).updated(given))
    require(
        has_pictures
        or not now.column("image_vectors").rows
        or all(source.kind == "table" for source in found),
        f"{root} was made from vectors without pictures, so these would be further samples. "
        "Curate the sources and their --embeddings together, into a new pool.",
    )
    return found
