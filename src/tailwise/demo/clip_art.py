"""Curating the built-in sample, and measuring its flood of stars."""

from pathlib import Path

import pyarrow.compute as pc

from tailwise.api import jobs
from tailwise.api.pool import Pool
from tailwise.errors import require
from tailwise.store.manifest import MANIFEST
from tailwise.store.snapshot import Snapshot

SHARD = Path(__file__).with_name("openclipart.tar")
STARS = "shapes/stars/"


def curate(pool: Path, device: str | None) -> Pool:
    """With a small encoder at a small size, so that two cores finish in about a minute."""
    require(
        is_in(pool) or not _sources(pool),
        f"{pool} holds your own data. Give the demo its own: `tailwise demo --pool demo-pool`.",
    )
    return jobs.curate(
        SHARD, pool=pool, encoder="facebook/dinov2-small", embed_size=140, device=device
    )


def is_in(pool: Path) -> bool:
    return any(path.endswith(f"demo/{SHARD.name}") for path in _sources(pool))


def _sources(pool: Path) -> list[str]:
    if not (pool / MANIFEST).exists():
        return []
    return list(Snapshot.open(pool).lookup("sources")["path"].to_pylist())


def stars(pool: Pool) -> dict[str, float]:
    """The share of Open Clip Art's stars folder, which the plan knows nothing about."""
    is_star = pc.starts_with(pool.table(["key"])["key"], STARS).to_numpy()
    rates = pool.plan().rates()
    return {
        "pool_share": is_star[rates > 0].mean(),
        "epoch_share": rates[is_star].sum() / rates.sum(),
    }
