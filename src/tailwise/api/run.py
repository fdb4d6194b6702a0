"""One run of some steps on a pool. Each gets its recorded settings, with the given ones on top."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

from tailwise import graph
from tailwise.columns.rules import EncoderState, Rules
from tailwise.engines.choice import running
from tailwise.errors import TailwiseError, require
from tailwise.filters import choice
from tailwise.mapped import spilling
from tailwise.methods.settings import PlanOptions
from tailwise.methods.table import method_named
from tailwise.models.settings import (
    OBJECT_SUFFIX,
    PAIR_ENCODER,
    CleanSettings,
    EmbedSettings,
    GivenVectorSettings,
    PairSettings,
)
from tailwise.options import Given
from tailwise.plans.settings import FilterSettings
from tailwise.sources.discovery import Found
from tailwise.sources.settings import ReadSettings
from tailwise.steps import add, clean, exclude
from tailwise.steps.caption_scores import ScoreCaptions, ScoreGivenCaptions
from tailwise.steps.cluster import Cluster
from tailwise.steps.embed import Embed, EmbedForPairs
from tailwise.steps.gain import Gain
from tailwise.steps.given_vectors import JoinVectors
from tailwise.steps.held_out import DropHeldOutCopies
from tailwise.steps.resources import Resources
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer, writing
from tailwise.tasks import Engine
from tailwise.vectors.settings import ClusterSettings, GainSettings
from tailwise.versions import making
from tailwise.versions.saved_plan import DamagedPlan


@contextmanager
def running_on(root: Path, given: Given, *, create: bool = False) -> Iterator["Run"]:
    """The workers stop before the writer clears up."""
    where = given.get("engine"), given.get("ray_address"), given.get("device")
    with (
        writing(root, create=create) as writer,
        running(*where, writer.root) as engine,
        spilling(writer.root),
    ):
        yield Run(writer, given, engine)


class Run:
    def __init__(self, writer: Writer, given: Given, engine: Engine) -> None:
        self.writer, self._engine, self._given = writer, engine, dict(given)
        encoder = None
        if not isinstance(given.get("encoder", ""), str):  # a pool records only an object's class
            encoder = given["encoder"]
            self._given["encoder"] = type(encoder).__name__ + OBJECT_SUFFIX
        self.resources = Resources.of(engine, encoder)
        self.gain = Gain(GainSettings(), self.resources.compute)
        self._pool_at_start = Snapshot(writer.root, writer.now.manifest)

    @property
    def pool(self) -> Snapshot:
        return self.writer.now

    @property
    def _options(self) -> Given:
        return self.pool.manifest.asked | self._given

    @property
    def _embed_settings(self) -> EmbedSettings:
        return self.pool.settings(Embed.name, EmbedSettings).updated(self._options)

    @property
    def _clean_settings(self) -> CleanSettings:
        return clean.recorded_settings(self.pool).updated(self._options)

    @property
    def _gain_settings(self) -> GainSettings:
        return self.pool.settings(Gain.name, GainSettings).updated(self._options)

    @property
    def _cluster_settings(self) -> ClusterSettings:
        """A pool's first clusters are those that its method prescribes."""
        settings = self.pool.settings(Cluster.name, ClusterSettings)
        merge = method_named(self._options.get("method", PlanOptions.method)).merge
        if merge and Cluster.name not in self.pool.manifest.steps:
            settings = replace(settings, merge=merge)
        return settings.updated(self._options)

    def _plan_options(self, name: str) -> PlanOptions:
        return making.recorded_options(self.pool, name).updated(self._options)

    def remember(self, plan: str) -> None:
        """Keep the options for the later steps, in case the run is killed before it gets there."""
        recorded = asdict(clean.recorded_settings(self.pool))
        for step, kind in (
            (Embed.name, EmbedSettings),
            (EmbedForPairs.name, PairSettings),
            (Gain.name, GainSettings),
            (Cluster.name, ClusterSettings),
        ):
            recorded |= asdict(self.pool.settings(step, kind))
        if plan == making.DEFAULT:
            with suppress(DamagedPlan):  # only the making of that plan needs its settings
                recorded |= asdict(making.recorded_options(self.pool, plan))
        later = {
            name: self._given[name]
            for name, value in (recorded | self.pool.manifest.asked).items()
            if self._given.get(name, value) != value
        }
        self.writer.commit({}, asked=self.pool.manifest.asked | later)

    def add(self, found: list[Found], limit: int | None) -> None:
        typed = {name: own for name, own in self._given.items() if name in ReadSettings.names()}
        run, vectors = self._engine.processes, self._embed_settings
        with self._forgetting_if_wrong(GivenVectorSettings.names()):
            add.add(self.writer, found, limit, run, typed=typed, vectors=vectors)
        require(
            self.pool.rows, f"{self.pool.root} has no samples: none could be read from its sources."
        )

    def embed(self, *, rebuild: bool = False, same_model: bool = False) -> None:
        writer, settings = self.writer, self._embed_settings
        require(
            self.pool.rows, f"{writer.root} has no samples. Add some with `tailwise add SOURCE`."
        )
        with self._spending(EmbedSettings.names() | PairSettings.names()):
            encoders: list[graph.Step] = []
            if settings.embeddings:
                anew = rebuild and "embeddings" in self._given
                graph.run(writer, JoinVectors(settings, rebuild=anew, same_model=same_model))
            else:
                encoders.append(Embed(settings, self.resources, rebuild))
                if rebuild and settings != self.pool.settings(Embed.name, EmbedSettings):
                    exclude.require_sets(self.pool)
            if (pair := self._pair_settings(settings)).pair_encoder:
                encoders.append(EmbedForPairs(pair, self.resources, rebuild))
            graph.run(writer, *encoders)
        if pair.pair_encoder:
            graph.run(writer, ScoreCaptions(self.resources))
        elif Rules.of(self.pool).scores_captions:
            graph.run(writer, ScoreGivenCaptions())

    def _pair_settings(self, embedding: EmbedSettings) -> PairSettings:
        """The pair encoder is the default one, once something needs captions' vectors."""
        settings = self.pool.settings(EmbedForPairs.name, PairSettings).updated(self._options)
        is_needed = self._clean_settings.clean or self._cluster_settings.text_weight
        is_given = embedding.embeddings and self.pool.state("pair_encoder", EncoderState).is_given
        if is_needed and not (settings.pair_encoder or is_given) and clean.has_captions(self.pool):
            return PairSettings(pair_encoder=PAIR_ENCODER)
        return settings

    def change_evaluation_sets(self, found: list[Found] | None) -> None:
        if found:
            images = self._given.get("images") if any(f.kind == "table" for f in found) else None
            exclude.add_sets(self.writer, found, self._gain_settings.duplicate_cosine, images)
        elif found is not None:
            exclude.forget_sets(self.writer)

    def exclude(self) -> None:
        graph.run(self.writer, DropHeldOutCopies())
        if Rules.of(self.pool).excluding:
            cosine = self._gain_settings.duplicate_cosine
            graph.run(self.writer, exclude.Exclude(self.pool, cosine, self.resources))

    def clean(self, *, rebuild: bool = False, start: int = 0, fewest: int | None = None) -> None:
        rebuild &= "captioner" in self._given
        with self._spending(CleanSettings.names()):
            derive_again = self._options.get("delta") == "auto"
            clean.record(self.writer, self._clean_settings, derive_again=derive_again)
        clean.clean(self.writer, self.resources, start=start, fewest=fewest, rebuild=rebuild)

    def needs_gains(self, plan: str) -> bool:
        options = self._plan_options(plan)
        return (
            method_named(options.method).needs_gains
            or self._gain_settings.duplicates == "drop"
            or "gains" in choice.inputs(options, self.pool)
        )

    def score(self, *, save_indexes: bool = True) -> None:
        with self._spending(GainSettings.names()):
            self.gain.settings = self._gain_settings
            graph.run(self.writer, self.gain)
            if save_indexes:
                self.gain.save_indexes(self.writer)

    def cluster(self, memory: float, refit: bool) -> None:
        with self._spending(ClusterSettings.names()):
            compute = replace(self.resources.compute, memory=memory)
            graph.run(self.writer, Cluster(self._cluster_settings, compute, refit))

    def check_filters(self, plan: str) -> None:
        with self._forgetting_if_wrong(FilterSettings.names()):
            choice.check(self._plan_options(plan), self.pool)

    def plan(self, name: str) -> None:
        with self._spending(PlanOptions.names() if name == making.DEFAULT else set()):
            options = self._plan_options(name)
            making.require_same_clusters(self.pool, name, options, self._pool_at_start)
            making.make_version(self.writer, name, options)
        self.writer.commit({})

    def _forget(self, options: set[str]) -> None:
        self._given = {name: own for name, own in self._given.items() if name not in options}
        manifest = self.pool.manifest
        asked = {name: own for name, own in manifest.asked.items() if name not in options}
        self.writer.stage(replace(manifest, asked=asked))

    @contextmanager
    def _forgetting_if_wrong(self, options: set[str]) -> Iterator[None]:
        try:
            yield
        except TailwiseError:
            self._forget(options)
            raise

    @contextmanager
    def _spending(self, options: set[str]) -> Iterator[None]:
        """Forget these options once their step has recorded them, or has found them wrong."""
        with self._forgetting_if_wrong(options):
            yield
        self._forget(options)
