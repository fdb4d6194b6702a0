"""Embed: give each row its vectors, or the reason that its picture is unreadable."""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

from tailwise import graph
from tailwise.columns.rules import EncoderState
from tailwise.errors import TailwiseError, require
from tailwise.graph import BLANK, KEEP, Step
from tailwise.models.identity import described, is_same_model
from tailwise.models.settings import EmbedSettings, PairSettings
from tailwise.progress import progress
from tailwise.steps.resources import Resources
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer
from tailwise.tasks import spans

if TYPE_CHECKING:
    from tailwise.models.object_encoder import ObjectEncoder
    from tailwise.models.vision import VisionEncoder

# A part is what a killed run can lose: seconds of work on either kind of device.
CPU_PART_ROWS, GPU_PART_ROWS = 64, 65_536
FEWEST_GPU_PARTS, SMALLEST_GPU_PART_ROWS = 64, 1024

OPTIONS = {"embed": "--encoder, --embed-size and --embeddings", "pair_encoder": "--pair-encoder"}


class EncoderStep(Step, ABC):
    """Runs one encoder on the pictures. With `rebuild`, it may replace another model's vectors.

    Two of them in one run share their decoding: whichever is updated first does the work of both.
    """

    reads = ("samples",)
    model_name: str

    def __init__(self, resources: Resources, rebuild: bool) -> None:
        self._resources, self._rebuild, self.always_runs = resources, rebuild, rebuild

    @abstractmethod
    def load(self, revision: str | None) -> "VisionEncoder | ObjectEncoder": ...

    def can_continue(self, pool: Snapshot) -> bool:
        before = pool.state(self.name, EncoderState)
        is_named_as_before = self.model_name in pool.step(self.name).settings.values()
        self._revision = before.revision if is_named_as_before else None
        new = EncoderState(identity=self._encoder.identity)
        return keeps_vectors(pool, self.name, new, self.model_name, self._rebuild)

    @cached_property
    def _encoder(self) -> "VisionEncoder | ObjectEncoder":
        return self.load(self._revision)

    def prepare(self, writer: Writer) -> None:
        identity = writer.now.state(self.name, EncoderState).identity or self._encoder.identity
        state = EncoderState(identity=identity, revision=self._encoder.revision)
        graph.record_state(writer, self.name, state)

    def update(self, writer: Writer) -> None:
        from tailwise.steps.embed_task import EmbedTask  # torch and transformers take seconds

        pool, models = writer.now, self._resources.models
        edges = {pool.rows, pool.column("image_vectors").rows}
        if pool.settings("pair_encoder", PairSettings).pair_encoder:
            edges.add(pool.column("pair_image_vectors").rows)
        size = GPU_PART_ROWS
        if models.gpu_workers:
            size = part_rows_for_gpu_workers(pool.rows - min(edges))
        elif self._encoder.device.type == "cpu":
            size = max(CPU_PART_ROWS, getattr(self._encoder, "batch_size", 0))
        parts = [span for ends in pairwise(sorted(edges)) for span in spans(*ends, size)]
        # A Ray worker has threads of its own, whose locks a forked process would inherit.
        task = EmbedTask(pool, models, "spawn" if models.gpu_workers else "fork")
        with writer.lending(), progress("Embedding", pool.rows, "samples", min(edges)) as advance:
            for span, written in zip(parts, self._resources.run_models(task, parts), strict=True):
                writer.commit({name: writer.extended(name, part) for name, part in written.items()})
                advance(span.stop - span.start)


class Embed(EncoderStep):
    name = "embed"
    writes = {"image_vectors": BLANK, "picture_problems": KEEP}

    def __init__(self, settings: EmbedSettings, resources: Resources, rebuild: bool) -> None:
        super().__init__(resources, rebuild)
        self.settings, self.model_name = settings, str(settings.encoder)
        self.always_runs |= resources.models.encoder is not None  # its name says little about it

    def load(self, revision: str | None) -> "VisionEncoder | ObjectEncoder":
        return self._resources.models.vision(self.settings, revision)

    def prepare(self, writer: Writer) -> None:
        if writer.now.state("pair_encoder", EncoderState).is_given:
            graph.remove(writer, "pair_encoder")  # those captions' vectors went with the old ones
        super().prepare(writer)


class EmbedForPairs(EncoderStep):
    """The pictures' side of the model that scores captions."""

    name = "pair_encoder"
    writes = {"pair_image_vectors": BLANK, "pair_problems": BLANK}

    def __init__(self, settings: PairSettings, resources: Resources, rebuild: bool) -> None:
        super().__init__(resources, rebuild)
        self.settings, self.model_name = settings, str(settings.pair_encoder)

    def load(self, revision: str | None) -> "VisionEncoder":
        return self._resources.models.pair(self.model_name, revision)


def part_rows_for_gpu_workers(rows: int) -> int:
    """Even a short run has parts for many GPUs, and shows its progress."""
    return min(max(rows // FEWEST_GPU_PARTS, SMALLEST_GPU_PART_ROWS), GPU_PART_ROWS)


def keeps_vectors(pool: Snapshot, step: str, new: EncoderState, name: str, rebuild: bool) -> bool:
    """Whether the step's vectors are from this model. Others are replaced only with `rebuild`."""
    record, old = pool.step(step), pool.state(step, EncoderState)
    if is_same_model(old.identity, new.identity):
        return True
    rows = max((pool.column(column).rows for column in record.writes), default=0)
    if rows and not rebuild:
        old_name = record.settings.get("encoder") or record.settings.get("pair_encoder", "")
        raise TailwiseError(
            f"The {rows:,} vectors in {pool.root} come from {described(old_name, old.identity)}, "
            f"and cannot be mixed with those of {described(name, new.identity)}. Leave out "
            f"{OPTIONS[step]} to keep them, or pass --rebuild to replace them all."
        )
    return False


def embed_like(pool: Snapshot, other: Writer, resources: Resources) -> None:
    """Give another pool's pictures vectors from the very encoder that made this pool's."""
    settings, state = pool.settings("embed", EmbedSettings), pool.state("embed", EncoderState)
    if other.now.state("embed", EncoderState).identity != state.identity:
        graph.remove(other, "embed")
    graph.record_settings(other, "embed", settings)
    graph.record_state(other, "embed", state)
    graph.run(other, Embed(settings, resources, rebuild=False))
    require(
        other.now.state("embed", EncoderState).identity == state.identity,
        f"{settings.encoder} is no longer the model that made the vectors in {pool.root}. Put "
        "that back, or replace them all with `tailwise embed --rebuild`.",
    )


def has_given_vectors(pool: Snapshot) -> bool:
    return pool.state("embed", EncoderState).is_given


def require_vectors(pool: Snapshot) -> None:
    require(
        pool.column("image_vectors").rows,
        f"{pool.root} has no vectors. Run `tailwise embed` first.",
    )
