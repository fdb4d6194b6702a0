"""The options of each job: the settings of its steps, and those that hold for one run only."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from tailwise.engines.choice import EngineName, RayAddress
from tailwise.methods.settings import PlanOptions
from tailwise.models.settings import (
    CleanSettings,
    EmbedSettings,
    EncoderSettings,
    GivenVectorSettings,
    PairSettings,
)
from tailwise.options import POOL, Device, Option, PathName, PoolFolder, Settings
from tailwise.plans.settings import require_count
from tailwise.sources.settings import ReadSettings
from tailwise.vectors.settings import MEMORY_GIB, ClusterSettings, GainSettings

Sources = PathName | Iterable[PathName]
SourceArguments = Annotated[
    Sources,
    Option(
        "Tars, folders, tables or annotation files, also at s3://. Braces, globs and :: work.",
        "SOURCE",
        repeated=True,
        positional=True,
    ),
]
NewPlanName = Annotated[str, Option("The plan's name.", "NAME")]


def patterns(sources: Sources | Iterable[Sources]) -> list[PathName]:
    if isinstance(sources, str | os.PathLike):
        return [sources]
    return [pattern for source in sources for pattern in patterns(source)]


@dataclass(frozen=True)
class OnPool(Settings):
    pool: PoolFolder = POOL

    @property
    def root(self) -> Path:
        return Path(self.pool).expanduser()


@dataclass(frozen=True, kw_only=True)
class OnSources(OnPool):
    sources: SourceArguments = field(default=(), kw_only=False)
    pool: PoolFolder = POOL
    limit: Annotated[
        int | None, Option("For a quick look, add only an even sample of N.", "N", common=True)
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("limit", self.limit)


@dataclass(frozen=True, kw_only=True)
class OnEngine(Settings):
    GROUP = "Where it runs"

    engine: EngineName = None
    ray_address: RayAddress = None


@dataclass(frozen=True, kw_only=True)
class OnDevice(Settings):
    GROUP = OnEngine.GROUP

    device: Device = None


@dataclass(frozen=True, kw_only=True)
class Rebuilding(Settings):
    GROUP = "Embedding"

    rebuild: Annotated[bool, Option("Replace another model's vectors or captions.")] = False


@dataclass(frozen=True, kw_only=True)
class Embedding(Rebuilding, PairSettings, EmbedSettings):
    same_model: Annotated[
        bool, Option("Vouch that --embeddings may be mixed with the pool's vectors.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class Scoring(GainSettings):
    exclude: Annotated[
        Sources | None,
        Option(
            "Drop the pictures that match this evaluation set.",
            "SOURCE|none",
            repeated=True,
            common=True,
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class Clustering(ClusterSettings):
    refit: Annotated[bool, Option("Fit all clusters anew. Their numbers change.")] = False
    memory: Annotated[float, Option("The memory that k-means may use.", "GIB")] = MEMORY_GIB


@dataclass(frozen=True, kw_only=True)
class AddJob(OnEngine, GivenVectorSettings, ReadSettings, OnSources):
    pass


@dataclass(frozen=True, kw_only=True)
class EmbedJob(OnEngine, OnDevice, Embedding, OnPool):
    pass


@dataclass(frozen=True, kw_only=True)
class CleanJob(OnEngine, OnDevice, Rebuilding, PairSettings, CleanSettings, OnPool):
    clean: Annotated[bool, Option("Turn cleaning on or off.", off="--no-clean")] = True


@dataclass(frozen=True, kw_only=True)
class ScoreJob(OnEngine, OnDevice, Scoring, OnPool):
    pass


@dataclass(frozen=True, kw_only=True)
class ClusterJob(OnEngine, OnDevice, Clustering, OnPool):
    pass


@dataclass(frozen=True, kw_only=True)
class PlanJob(PlanOptions, OnPool):
    name: NewPlanName = field(default="default", kw_only=False)


@dataclass(frozen=True, kw_only=True)
class StreamJob(OnDevice, GainSettings, CleanSettings, PairSettings, EncoderSettings, OnPool):
    pass


@dataclass(frozen=True, kw_only=True)
class CurateJob(
    OnEngine,
    OnDevice,
    PlanOptions,
    Clustering,
    Scoring,
    CleanSettings,
    Embedding,
    ReadSettings,
    OnSources,
):
    GROUP = "What it makes"

    name: NewPlanName = "default"
    score: Annotated[
        bool, Option("Compute gains even if nothing needs them.", off="--no-score")
    ] = True
    report: Annotated[bool, Option("Write report.html in the pool.", off="--no-report")] = True
