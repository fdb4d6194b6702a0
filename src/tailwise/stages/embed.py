"""Embed: give each row its image vector, or the reason that its picture is unreadable."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError, require
from tailwise.models.settings import EmbedSettings
from tailwise.progress import progress
from tailwise.store.manifest import Column
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer
from tailwise.tasks import Map, local_map, spans

# A part is what a killed run can lose: seconds of work on either kind of device.
CPU_PART_ROWS, GPU_PART_ROWS = 64, 8192


def recorded(pool: Snapshot) -> EmbedSettings:
    return EmbedSettings(**pool.column("image").made_by.get("settings", {}))


def embed(
    writer: Writer,
    settings: EmbedSettings,
    *,
    device: str | None = None,
    rebuild: bool = False,
    run: Map = local_map,
) -> None:
    pool, vectors = writer.now, writer.now.column("image")
    require(pool.rows, f"{pool.root} has no samples. Add some with `tailwise add SOURCE`.")
    if (folder := Path(settings.encoder).expanduser()).is_dir():
        settings = replace(settings, encoder=str(folder.resolve()))
    if vectors.rows == pool.rows and settings == recorded(pool) and not rebuild:
        return

    from tailwise.stages.embed_task import EmbedTask  # torch and transformers take seconds

    same_name = settings.encoder == recorded(pool).encoder
    task = EmbedTask(pool, settings, vectors.made_by.get("revision") if same_name else None, device)
    made_by = {
        "settings": asdict(settings),
        "revision": task.encoder.weights.revision,
        "identity": task.encoder.identity,
    }
    if made_by["identity"] == vectors.made_by.get("identity"):
        writer.commit({"image": replace(vectors, made_by=made_by)})
    else:
        if vectors.rows and not rebuild:
            raise TailwiseError(
                f"The {vectors.rows:,} vectors in {pool.root} come from {_name(vectors.made_by)}, "
                f"and cannot be mixed with those of {_name(made_by)}. Leave out --encoder and "
                "--embed-size to keep them, or pass --rebuild to embed every picture again."
            )
        stale = replace(pool.column("cluster"), parts=(), files={})
        writer.commit({"image": Column(made_by=made_by), "pictures": Column(), "cluster": stale})

    done = writer.now.column("image").rows
    part_rows = CPU_PART_ROWS if task.encoder.device.type == "cpu" else GPU_PART_ROWS
    with progress("Embedding", pool.rows, "samples", done) as advance:
        for parts in run(task, spans(done, pool.rows, part_rows)):
            writer.commit({name: writer.extended(name, part) for name, part in parts.items()})
            advance(parts["image"].rows)


def _name(made_by: dict[str, Any]) -> str:
    identity = made_by["identity"]
    encoder = made_by["settings"]["encoder"]
    return f"{encoder} (weights {identity['weights'][:8]}) at {identity['size']} px"
