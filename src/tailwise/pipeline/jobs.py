"""`curate`, and each of its stages alone. An option left out keeps the pool's recorded value."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any, Unpack

import pyarrow.compute as pc

from tailwise.engines.choice import running
from tailwise.errors import require
from tailwise.mapped import spilling
from tailwise.pipeline import reporting
from tailwise.pipeline.options import (
    AddOptions,
    CleanJobOptions,
    ClusterOptions,
    CurateOptions,
    EmbedOptions,
    PlanOptions,
    ReadOptions,
    ScoreOptions,
    checked,
    over,
)
from tailwise.pipeline.pool import Pool
from tailwise.pipeline.run import Run, Sources, patterns
from tailwise.sources import splits, vector_files
from tailwise.sources.discovery import Found, discover
from tailwise.sources.settings import ReadSettings, in_one_line
from tailwise.stages import embed as stage
from tailwise.stages import ledger
from tailwise.stages.plan import DEFAULT, check_name
from tailwise.store.manifest import MANIFEST, Manifest
from tailwise.store.plans import SavedPlan, open_plan
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer, writing
from tailwise.tasks import Engine

Folder = str | os.PathLike[str]
LONG_RUN_ROWS = 1000  # before embedding more, `curate` says how it has read the sources


def curate(
    *sources: Sources,
    pool: Folder = "pool",
    name: str = DEFAULT,
    limit: int | None = None,
    exclude: Sources | None = None,
    device: str | None = None,
    engine: str | None = None,
    ray_address: str | None = None,
    memory: float | None = None,
    rebuild: bool = False,
    same_model: bool = False,
    refit: bool = False,
    score: bool = True,
    report: bool = True,
    **options: Unpack[CurateOptions],
) -> Pool:
    """Add, embed, clean, score, cluster, plan and report. Only missing work is done.

    With `limit`, only an even sample of that many is added. Whatever matches a picture of the
    sources in `exclude` is dropped. `rebuild` allows another model to replace stored vectors or
    generated captions, and `same_model` vouches for further `embeddings`.
    `refit` fits the clusters anew. Without `score`, gains are computed only if the plan or the
    dropping of duplicates needs them. `memory` is k-means' budget in GiB. With
    `engine="ray"` the work runs on a local Ray, or on the cluster at `ray_address`.
    """
    given, held_out = checked(options, CurateOptions), _held_out(exclude, pool)
    check_name(name)
    found = _found(sources, pool, limit, given)
    with _writing(pool, engine, ray_address, device, create=bool(found)) as (writer, workers):
        run = Run(writer, given, workers, rebuild, same_model)
        run.remember(name)
        run.enlist(held_out)
        run.add(found, limit)
        if writer.now.rows - writer.now.column("image").rows > LONG_RUN_ROWS:
            print(f"Read {in_one_line(ledger.roles(writer.now))}", file=sys.stderr, flush=True)
        run.check_filters(name)
        run.embed()
        run.exclude()
        run.clean()
        if score or run.needs_gains(name):
            run.score()
        run.cluster(memory, refit)
        run.plan(name)
        if report:
            reporting.refresh(writer.now, name)
    return Pool(pool)


def add(
    *sources: Sources,
    pool: Folder = "pool",
    limit: int | None = None,
    engine: str | None = None,
    ray_address: str | None = None,
    **options: Unpack[AddOptions],
) -> Pool:
    """Give each new sample of the sources a row in the pool."""
    given = checked(options, AddOptions)
    found = _found(sources, pool, limit, given)
    with _writing(pool, engine, ray_address, create=bool(found)) as (writer, workers):
        run = Run(writer, given, workers)
        run.remember(DEFAULT)
        run.add(found, limit)
    return Pool(pool)


def embed(
    pool: Folder = "pool",
    *,
    device: str | None = None,
    engine: str | None = None,
    ray_address: str | None = None,
    rebuild: bool = False,
    same_model: bool = False,
    **options: Unpack[EmbedOptions],
) -> Pool:
    """Give vectors to each row that lacks them."""
    given = checked(options, EmbedOptions)
    with _writing(pool, engine, ray_address, device) as (writer, workers):
        Run(writer, given, workers, rebuild, same_model).embed()
    return Pool(pool)


def clean(
    pool: Folder = "pool",
    *,
    device: str | None = None,
    engine: str | None = None,
    ray_address: str | None = None,
    rebuild: bool = False,
    **options: Unpack[CleanJobOptions],
) -> Pool:
    """Check captions and labels, and repair or drop those that are wrong. Embeds what it needs."""
    given = checked({"clean": True} | options, CleanJobOptions)
    with _writing(pool, engine, ray_address, device) as (writer, workers):
        run = Run(writer, given, workers, rebuild)
        run.remember(DEFAULT)
        run.embed()
        run.exclude()
        run.clean()
    return Pool(pool)


def score(
    pool: Folder = "pool",
    *,
    exclude: Sources | None = None,
    device: str | None = None,
    engine: str | None = None,
    ray_address: str | None = None,
    **options: Unpack[ScoreOptions],
) -> Pool:
    """Give each accepted row its gain, and find duplicates and matches with `exclude`."""
    given, held_out = checked(options, ScoreOptions), _held_out(exclude, pool)
    with _writing(pool, engine, ray_address, device) as (writer, workers):
        stage.require_vectors(writer.now)
        run = Run(writer, given, workers)
        run.enlist(held_out)
        run.exclude()
        run.score()
    return Pool(pool)


def cluster(
    pool: Folder = "pool",
    *,
    device: str | None = None,
    engine: str | None = None,
    ray_address: str | None = None,
    memory: float | None = None,
    refit: bool = False,
    **options: Unpack[ClusterOptions],
) -> Pool:
    """Give each row that lacks one a cluster. With `refit`, all clusters are fitted anew."""
    given = checked(options, ClusterOptions)
    with _writing(pool, engine, ray_address, device) as (writer, workers):
        Run(writer, given, workers).cluster(memory, refit)
    return Pool(pool)


def make_plan(
    pool: Folder = "pool", name: str = DEFAULT, **options: Unpack[PlanOptions]
) -> SavedPlan:
    """Make a new version of the plan, unless the newest is the same, and return it."""
    given = checked(options, PlanOptions)
    check_name(name)
    with _writing(pool) as (writer, workers):
        Run(writer, given, workers).plan(name)
        return open_plan(writer.now, name)


def _held_out(exclude: Sources | None, pool: Folder) -> list[Found] | None:
    """None leaves the pool's evaluation sets as they are; an empty list ends their exclusion."""
    if exclude is None or not (named := patterns([exclude])):
        return None
    if [os.fspath(pattern).lower() for pattern in named] == ["none"]:
        return []
    return discover(named, Path(pool).expanduser(), ReadSettings(split=splits.HELD_OUT))


@contextmanager
def _writing(
    pool: Folder,
    engine: str | None = None,
    address: str | None = None,
    device: str | None = None,
    *,
    create: bool = False,
) -> Iterator[tuple[Writer, Engine]]:
    """The workers stop before the writer clears up."""
    with (
        writing(Path(pool).expanduser(), create=create) as writer,
        running(engine, address, device, writer.root) as workers,
        spilling(writer.root),
    ):
        yield writer, workers


def _found(
    sources: Iterable[Sources], pool: Folder, limit: int | None, given: dict[str, Any]
) -> list[Found]:
    """Without sources, embeddings bring their own samples to a pool that has no pictures."""
    named, root = patterns(sources), Path(pool).expanduser()
    require(
        limit is None or (isinstance(limit, Integral) and limit >= 1),
        f"limit is {limit}. Give a whole number, 1 or more.",
    )
    now = Snapshot.open(root) if (root / MANIFEST).exists() else Snapshot(root, Manifest())
    bare = not pc.max(now.table("samples")["length"]).as_py()
    if given.get("embeddings"):
        files = vector_files.find(
            given["embeddings"],
            given.get("embeddings_array") or stage.recorded(now).embeddings_array,
        )
        if not named and bare:
            tables = {f: f.listing for f in files if f.listing and f.listing.suffix != ".txt"}
            return [
                Found(tables.get(f, f.image.path).resolve(), "table" if f in tables else "vectors")
                for f in files
            ]
    for name in ["limit"] * bool(limit) + [*given.keys() & ReadOptions.__annotations__]:
        require(named, f"{name} applies to the sources being added. Name them.")
    found = discover(named, root, over(ledger.recorded(now), given))
    require(
        not (bare and now.column("image").rows and any(f.kind != "table" for f in found)),
        f"{root} was made from vectors without pictures, so these would be further samples. "
        "Curate the sources and their --embeddings together, into a new pool.",
    )
    return found
