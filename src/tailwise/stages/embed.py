"""Embed: give each row its vectors, or the reason that its picture is unreadable."""

from dataclasses import asdict, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from tailwise.errors import TailwiseError, require
from tailwise.models.loaded import Models
from tailwise.models.settings import EmbedSettings, resolved
from tailwise.progress import progress
from tailwise.store.manifest import Column
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer
from tailwise.tasks import Map, local_map, spans

if TYPE_CHECKING:
    from tailwise.models.vision import VisionEncoder

# A part is what a killed run can lose: seconds of work on either kind of device.
CPU_PART_ROWS, GPU_PART_ROWS = 64, 65_536
FEWEST_GPU_PARTS, SMALLEST_GPU_PART_ROWS = 64, 1024

# By the column that records an encoder: its options, and the columns that go with its vectors.
OPTIONS = {"image": "--encoder, --embed-size and --embeddings", "fits": "--pair-encoder"}
SCORES = ("score", "accepted", "gains")
FOLLOWERS = {
    "image": ("pictures", "matches", "votes", "cluster", *SCORES),
    "fits": ("pair_image", "pair_text", "refits", "new_text"),
}


def recorded(pool: Snapshot) -> EmbedSettings:
    return EmbedSettings(**pool.column("image").made_by.get("settings", {}))


def recorded_pair(pool: Snapshot) -> str | None:
    name: str | None = pool.column("fits").made_by.get("settings", {}).get("encoder")
    return name


def is_given(pool: Snapshot) -> bool:
    return bool(recorded(pool).embeddings)


def has_given_texts(pool: Snapshot) -> bool:
    return bool(pool.column("fits").made_by.get("given"))


def require_vectors(pool: Snapshot) -> None:
    require(pool.column("image").rows, f"{pool.root} has no vectors. Run `tailwise embed` first.")


def embed(
    writer: Writer,
    settings: EmbedSettings,
    pair_encoder: str | None = None,
    *,
    models: Models | None = None,
    rebuild: bool = False,
    run: Map = local_map,
) -> None:
    """With a pair encoder, named now or recorded, captions are encoded and scored as well."""
    pool, models = writer.now, models or Models()
    require(pool.rows, f"{pool.root} has no samples. Add some with `tailwise add SOURCE`.")
    settings = replace(settings, encoder=resolved(settings.encoder))
    pair = resolved(pair_encoder) if pair_encoder else recorded_pair(pool)

    columns: dict[str, Column] = {}
    stale = pool.column("image").rows < pool.rows or settings != recorded(pool) or rebuild
    if stale and not settings.embeddings:
        encoder = models.vision(settings, _revision(pool, "image", settings.encoder))
        columns |= adopt(pool, "image", _made_by(asdict(settings), encoder), rebuild)
        if has_given_texts(pool):
            columns |= dict.fromkeys(("fits", *FOLLOWERS["fits"]), Column())
    if pair and (pool.column("fits").rows < pool.rows or pair != recorded_pair(pool) or rebuild):
        encoder = models.pair(pair, _revision(pool, "fits", pair))
        columns |= adopt(pool, "fits", _made_by({"encoder": pair}, encoder), rebuild)
    if not columns:
        return
    writer.commit(columns)

    from tailwise.stages.embed_task import EmbedTask  # torch and transformers take seconds

    pool = writer.now
    edges = sorted(
        {pool.rows, *(pool.column(name).rows for name in ["image", "fits"][: 1 + bool(pair)])}
    )
    size = CPU_PART_ROWS if encoder.device.type == "cpu" else GPU_PART_ROWS
    if models.gpu_workers:
        size = part_rows_for_gpu_workers(pool.rows - edges[0])
    # A Ray worker has threads of its own, whose locks a forked process would inherit.
    task = EmbedTask(pool, models, "spawn" if models.gpu_workers else "fork")
    wanted = [span for start, stop in pairwise(edges) for span in spans(start, stop, size)]
    with writer.lending(), progress("Embedding", pool.rows, "samples", edges[0]) as advance:
        for span, parts in zip(wanted, run(task, wanted), strict=True):
            writer.commit({name: writer.extended(name, part) for name, part in parts.items()})
            advance(span.stop - span.start)


def part_rows_for_gpu_workers(rows: int) -> int:
    """Even a short run has parts for many GPUs, and shows its progress."""
    return min(max(rows // FEWEST_GPU_PARTS, SMALLEST_GPU_PART_ROWS), GPU_PART_ROWS)


def _revision(pool: Snapshot, column: str, encoder: str) -> str | None:
    made_by = pool.column(column).made_by
    return made_by["revision"] if made_by.get("settings", {}).get("encoder") == encoder else None


def _made_by(settings: dict[str, Any], encoder: "VisionEncoder") -> dict[str, Any]:
    return {
        "settings": settings,
        "revision": encoder.weights.revision,
        "identity": encoder.identity,
    }


def adopt(
    pool: Snapshot, name: str, made_by: dict[str, Any], rebuild: bool, *, anew: bool = False
) -> dict[str, Column]:
    """The columns to commit, for the column `name` to be filled in this way."""
    column = pool.column(name)
    if made_by["identity"] == column.made_by.get("identity") and not anew:
        return {name: replace(column, made_by=made_by)}
    if column.rows and not rebuild:
        raise TailwiseError(
            f"The {column.rows:,} vectors in {pool.root} come from {_name(column.made_by)}, and "
            f"cannot be mixed with those of {_name(made_by)}. Leave out {OPTIONS[name]} to keep "
            "them, or pass --rebuild to replace them all."
        )
    stale = {other: pool.column(other).emptied() for other in FOLLOWERS[name]}
    return stale | {name: Column(made_by=made_by)}


def _name(made_by: dict[str, Any]) -> str:
    identity = made_by["identity"]
    if "given" in identity:
        return f"{identity['given'] or 'given files'}, {identity['width']} wide"
    encoder = made_by["settings"]["encoder"]
    case = " with captions in lower case" if identity.get("lower_case") else ""
    return f"{encoder} (weights {identity['weights'][:8]}) at {identity['size']} px{case}"
