"""One run of some stages on a pool. Each takes its recorded settings, with the given over them."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any

from tailwise.errors import TailwiseError, require
from tailwise.filters import choice
from tailwise.models.loaded import Models
from tailwise.models.settings import PAIR_ENCODER, CleanSettings
from tailwise.pipeline.options import (
    CleanOptions,
    ClusterOptions,
    EmbedOptions,
    GivenOptions,
    ReadOptions,
    ScoreOptions,
    over,
)
from tailwise.plans.settings import BY_GAIN, FILTERS, PlanSettings
from tailwise.sources.discovery import Found
from tailwise.sources.patterns import Pattern
from tailwise.stages import add, clean, cluster, embed, exclude, given, held_out, plan, score
from tailwise.store.plans import DamagedPlan
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer
from tailwise.tasks import Engine
from tailwise.vectors.settings import (
    MEMORY_GIB,
    PUBLISHED_MERGE,
    ClusterSettings,
    Compute,
    ScoreSettings,
)

Sources = Pattern | Iterable[Pattern]


def patterns(sources: Iterable[Sources]) -> list[Pattern]:
    return [p for s in sources for p in ([s] if isinstance(s, str | os.PathLike) else s)]


class Run:
    def __init__(
        self,
        writer: Writer,
        options: dict[str, Any],
        engine: Engine,
        rebuild: bool = False,
        same_model: bool = False,
    ) -> None:
        self.writer, self.models = writer, Models(engine.device, gpu_workers=bool(engine.gpus))
        self._engine, self._for_models = engine, engine.gpus or engine.threads
        self._compute = Compute(device=engine.device, run=engine.threads, gpus=engine.gpus)
        self.scorer = score.Scorer(writer, self._compute)
        self._reading = {n: v for n, v in options.items() if n in ReadOptions.__annotations__}
        self._given = {name: v for name, v in options.items() if name not in self._reading}
        self._rebuild, self._same_model = rebuild, same_model
        self._pool_at_start = Snapshot(writer.root, writer.now.manifest)

    @property
    def _options(self) -> dict[str, Any]:
        return self.writer.now.manifest.asked | self._given

    @property
    def clean_settings(self) -> CleanSettings:
        return over(clean.recorded(self.writer.now), self._options)

    @property
    def score_settings(self) -> ScoreSettings:
        return over(score.recorded(self.writer.now), self._options)

    @property
    def cluster_settings(self) -> ClusterSettings:
        """A pool that starts with the method `dynamics` gets the paper's clusters too."""
        pool = self.writer.now
        published = self._options.get("method") == "dynamics" and not pool.column("cluster").made_by
        start = ClusterSettings(merge=PUBLISHED_MERGE) if published else cluster.recorded(pool)
        return over(start, self._options)

    def remember(self, name: str) -> None:
        """Keep the options for the later stages, in case the run is killed before it gets there."""
        pool = self.writer.now
        known: dict[str, Any] = {"pair_encoder": embed.recorded_pair(pool)}
        for stage in embed, clean, score, cluster:
            known |= asdict(stage.recorded(pool))
        with suppress(DamagedPlan):  # only the making of that plan needs its settings
            known |= asdict(plan.recorded(pool, plan.DEFAULT))
        known |= pool.manifest.asked
        later = {
            option: value
            for option, value in self._given.items()
            if (option not in known or value != known[option])
            and (name == plan.DEFAULT or option not in PlanSettings.__annotations__)
        }
        self.writer.commit({}, asked=pool.manifest.asked | later)

    def add(self, found: list[Found], limit: int | None) -> None:
        vectors = over(embed.recorded(self.writer.now), self._options)
        try:
            add.add(
                self.writer,
                found,
                limit,
                self._engine.processes,
                typed=self._reading,
                vectors=vectors,
            )
        except TailwiseError:
            self._forget(GivenOptions.__annotations__)
            raise
        require(
            self.writer.now.rows,
            f"{self.writer.root} has no samples: none could be read from its sources.",
        )

    def embed(self) -> None:
        """The pair encoder is the default one, once something needs captions' vectors."""
        with self._spending(EmbedOptions):
            pool, pair = self.writer.now, self._options.get("pair_encoder")
            settings, rebuild = over(embed.recorded(pool), self._options), self._rebuild
            if settings.embeddings:
                anew = rebuild and "embeddings" in self._given
                given.join(self.writer, settings, rebuild=anew, same_model=self._same_model)
                pool = self.writer.now
            elif rebuild and settings != embed.recorded(pool):
                exclude.require_sets(pool)
            needed = self.clean_settings.clean or self.cluster_settings.text_weight
            has_texts = settings.embeddings and embed.has_given_texts(pool)
            if needed and not (pair or embed.recorded_pair(pool) or has_texts):
                pair = PAIR_ENCODER if clean.has_captions(pool) else None
            embed.embed(
                self.writer,
                settings,
                pair,
                models=self.models,
                rebuild=rebuild,
                run=self._for_models,
            )

    def enlist(self, found: list[Found] | None) -> None:
        if found is not None:
            images = self._reading.get("images") if any(f.kind == "table" for f in found) else None
            exclude.enlist(self.writer, found, self.score_settings.duplicate_cosine, images)

    def exclude(self) -> None:
        held_out.drop_copies(self.writer)
        cosine = self.score_settings.duplicate_cosine
        exclude.exclude(self.writer, cosine, self.models, self._for_models, self._engine.threads)

    def clean(self, start: int = 0, fewest: int | None = None) -> None:
        replacing = self._rebuild and "captioner" in self._given
        with self._spending(CleanOptions):
            derive = self._options.get("delta", 0) is None
            clean.record(self.writer, self.clean_settings, derive=derive)
        clean.clean(
            self.writer,
            self.models,
            start=start,
            fewest=fewest,
            rebuild=replacing,
            run=self._for_models,
            search=self._engine.threads,
        )

    def needs_gains(self, name: str) -> bool:
        settings = self._plan_settings(name)
        return (
            settings.method in BY_GAIN
            or self.score_settings.duplicates == "drop"
            or "gains" in choice.columns_read(self.writer.now, settings)
        )

    def score(self, *, save: bool = True) -> None:
        with self._spending(ScoreOptions):
            score.record(self.writer, self.score_settings)
        self.scorer.update(save=save)

    def cluster(self, memory: float | None, refit: bool) -> None:
        with self._spending(ClusterOptions):
            compute = replace(self._compute, memory=memory or MEMORY_GIB)
            cluster.cluster(self.writer, self.cluster_settings, refit=refit, compute=compute)

    def check_filters(self, name: str) -> None:
        try:
            choice.check(self._plan_settings(name), self.writer.now)
        except TailwiseError:
            self._forget(FILTERS)
            raise

    def plan(self, name: str) -> None:
        with self._spending(*[PlanSettings] * (name == plan.DEFAULT)):
            settings = self._plan_settings(name)
            plan.require_same_clusters(self.writer.now, name, settings, self._pool_at_start)
            plan.plan(self.writer, name, settings)

    def _plan_settings(self, name: str) -> PlanSettings:
        return over(plan.recorded(self.writer.now, name), self._options)

    def _forget(self, spent: Collection[str]) -> None:
        self._given = {n: v for n, v in self._given.items() if n not in spent}
        asked = self.writer.now.manifest.asked
        self.writer.commit({}, asked={n: v for n, v in asked.items() if n not in spent})

    @contextmanager
    def _spending(self, *stages: type) -> Iterator[None]:
        """Forget the stages' options once they are recorded, or found to be wrong."""
        spent = {name for stage in stages for name in stage.__annotations__}
        try:
            yield
        except TailwiseError:
            self._forget(spent)
            raise
        self._forget(spent)
