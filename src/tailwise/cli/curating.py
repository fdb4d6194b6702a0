"""The commands that curate a pool: all steps at once, or one at a time."""

from pathlib import Path
from typing import Any

import tailwise
from tailwise.cli.flags import Json, command
from tailwise.cli.printing import Section, show
from tailwise.errors import require
from tailwise.options import POOL, Device, PoolFolder


@command(
    "tailwise curate 'shards/{000..099}.tar' --clean --fraction 0.25",
    options_of="tailwise.api.options:CurateJob",
)
def curate(json: Json = False, **options: Any) -> None:
    """Add, embed, clean, score, cluster and plan. Run it again to resume, or with more sources."""
    _keep_out_of_the_demo(options)
    pool, name = tailwise.curate(**options), options.get("name", "default")
    show(pool, json, ~Section.PLANS, plan=name, reported=options.get("report", True))


@command("tailwise demo --pool demo-pool")
def demo(pool: PoolFolder = POOL, device: Device = None, json: Json = False) -> None:
    """Curate 1,000 built-in pictures from Open Clip Art, a fifth of them stars."""
    from tailwise.demo import clip_art

    done = clip_art.curate(Path(pool), device)
    show(done, json, ~Section.PLANS, "default", clip_art.stars(done), reported=True)


@command("tailwise add 'new/*.tar'", options_of="tailwise.api.options:AddJob")
def add(json: Json = False, **options: Any) -> None:
    """Index sources, and give each new sample a row."""
    require(_adds_samples(options), "Name the sources to add, as in: tailwise add 'new/*.tar'")
    _keep_out_of_the_demo(options)
    show(tailwise.add(**options), json, Section.SAMPLES)


@command(
    "tailwise embed --encoder facebook/dinov2-base --embed-size 224",
    options_of="tailwise.api.options:EmbedJob",
)
def embed(json: Json = False, **options: Any) -> None:
    """Give vectors to each row that lacks them, and drop unreadable pictures."""
    show(tailwise.embed(**options), json, Section.SAMPLES | Section.VECTORS)


@command(
    "tailwise clean --captioner http://localhost:8000/v1",
    options_of="tailwise.api.options:CleanJob",
)
def clean(json: Json = False, **options: Any) -> None:
    """Check captions and labels, and repair or drop those that are wrong. Originals are kept."""
    show(tailwise.clean(**options), json, Section.SAMPLES | Section.CLEANING)


@command(
    "tailwise score --duplicates drop --exclude imagenet/val",
    options_of="tailwise.api.options:ScoreJob",
)
def score(json: Json = False, **options: Any) -> None:
    """Score what is new about each sample, and find duplicates and matches with evaluation sets."""
    show(tailwise.score(**options), json, Section.SAMPLES | Section.GAINS)


@command(
    "tailwise cluster --clusters 50000 --merge 0.7",
    options_of="tailwise.api.options:ClusterJob",
    other_spellings={"cluster_seed": "--seed"},
)
def cluster(json: Json = False, **options: Any) -> None:
    """Cluster the samples. Later ones join the clusters, or form new ones."""
    show(tailwise.cluster(**options), json, Section.CLUSTERS)


@command(
    "tailwise plan --name flatter --alpha 0 --samples 100000",
    options_of="tailwise.api.options:PlanJob",
)
def plan(json: Json = False, **options: Any) -> None:
    """Make a new version of a plan. Earlier versions stay as they are."""
    pool = tailwise.Pool(tailwise.make_plan(**options).pool.root)
    show(pool, json, Section(0), plan=options.get("name", "default"))


def _adds_samples(options: dict[str, Any]) -> bool:
    return bool(options.get("sources") or options.get("embeddings"))


def _keep_out_of_the_demo(options: dict[str, Any]) -> None:
    from tailwise.demo import clip_art

    require(
        "pool" in options or not _adds_samples(options) or not clip_art.is_in(Path(POOL)),
        "./pool holds the demo's clip art. Delete it, or name a pool for your data with --pool.",
    )
