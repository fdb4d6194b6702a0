"""`curate`, and each of its stages alone. An option left out keeps the pool's recorded value."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any, Unpack

from tailwise.errors import require
from tailwise.pipeline.options import (
    ClusterOptions,
    CurateOptions,
    EmbedOptions,
    PlanOptions,
    checked,
    over,
)
from tailwise.pipeline.pool import Pool
from tailwise.sources.discovery import Pattern, discover
from tailwise.stages import add as adding
from tailwise.stages import cluster as clustering
from tailwise.stages import embed as embedding
from tailwise.stages import plan as planning
from tailwise.store.plans import SavedPlan
from tailwise.store.writer import Writer, writing

Folder = str | os.PathLike[str]
Sources = Pattern | Iterable[Pattern]


def curate(
    *sources: Sources,
    pool: Folder = "pool",
    name: str = planning.DEFAULT,
    limit: int | None = None,
    device: str | None = None,
    memory: float | None = None,
    rebuild: bool = False,
    **options: Unpack[CurateOptions],
) -> Pool:
    """Add the sources, embed, cluster, and make the plan `name`. Only missing work is done.

    With `limit`, only an even sample of that many is added. `rebuild` allows vectors from another
    encoder or size to replace the stored ones. `memory` is k-means' budget in GiB.
    """
    given = checked(options, CurateOptions)
    planning.check_name(name)
    with _with_sources(sources, pool, limit) as writer:
        if writer.now.column("image").rows < writer.now.rows or rebuild:
            _remember(writer, given, name)
        settings = over(embedding.recorded(writer.now), given)
        embedding.embed(writer, settings, device=device, rebuild=rebuild)
        _cluster(writer, given, device, memory)
        _plan(writer, given, name)
    return Pool(pool)


def add(*sources: Sources, pool: Folder = "pool", limit: int | None = None) -> Pool:
    """Give each new sample of the sources a row in the pool."""
    with _with_sources(sources, pool, limit):
        return Pool(pool)


def embed(
    pool: Folder = "pool",
    *,
    device: str | None = None,
    rebuild: bool = False,
    **options: Unpack[EmbedOptions],
) -> Pool:
    """Give an image vector to each row that lacks one."""
    given = checked(options, EmbedOptions)
    with writing(Path(pool).expanduser()) as writer:
        settings = over(embedding.recorded(writer.now), given)
        embedding.embed(writer, settings, device=device, rebuild=rebuild)
    return Pool(pool)


def cluster(
    pool: Folder = "pool",
    *,
    device: str | None = None,
    memory: float | None = None,
    **options: Unpack[ClusterOptions],
) -> Pool:
    """Cluster the image vectors, and merge clusters that are alike."""
    given = checked(options, ClusterOptions)
    with writing(Path(pool).expanduser()) as writer:
        _cluster(writer, given, device, memory)
    return Pool(pool)


def make_plan(
    pool: Folder = "pool", name: str = planning.DEFAULT, **options: Unpack[PlanOptions]
) -> SavedPlan:
    """Make a new version of the plan, unless the newest is the same, and return it."""
    given = checked(options, PlanOptions)
    planning.check_name(name)
    with writing(Path(pool).expanduser()) as writer:
        _plan(writer, given, name)
        return SavedPlan(writer.now, name)


def _remember(writer: Writer, given: dict[str, Any], name: str) -> None:
    """Keep the options for the later stages, in case the run is killed while it embeds."""
    later = [*ClusterOptions.__annotations__]
    later += PlanOptions.__annotations__ if name == planning.DEFAULT else []
    writer.commit({}, asked=writer.now.manifest.asked | {n: given[n] for n in later if n in given})


def _forget(writer: Writer, options: type) -> None:
    asked = writer.now.manifest.asked.items()
    writer.commit({}, asked={n: value for n, value in asked if n not in options.__annotations__})


def _cluster(
    writer: Writer, given: dict[str, Any], device: str | None, memory: float | None
) -> None:
    settings = over(clustering.recorded(writer.now), writer.now.manifest.asked | given)
    clustering.cluster(writer, settings, device=device, memory=memory)
    _forget(writer, ClusterOptions)


def _plan(writer: Writer, given: dict[str, Any], name: str) -> None:
    settings = over(planning.recorded(writer.now, name), writer.now.manifest.asked | given)
    if name == planning.DEFAULT:  # first, so that options which fail do not stay
        _forget(writer, PlanOptions)
    planning.plan(writer, name, settings)


@contextmanager
def _with_sources(sources: Iterable[Sources], pool: Folder, limit: int | None) -> Iterator[Writer]:
    """The pool's writer, once the sources are in."""
    root = Path(pool).expanduser()
    patterns = [p for s in sources for p in ([s] if isinstance(s, str | os.PathLike) else s)]
    require(
        limit is None or (isinstance(limit, Integral) and limit >= 1),
        f"limit is {limit}. Give a whole number, 1 or more.",
    )
    require(limit is None or patterns, "limit applies to the sources being added. Name them.")
    found = discover(patterns, root)
    with writing(root, create=bool(found)) as writer:
        adding.add(writer, found, limit)
        require(writer.now.rows, f"{root} has no samples: none could be read from its sources.")
        yield writer
