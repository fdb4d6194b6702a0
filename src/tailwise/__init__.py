"""Decide what a vision-language model sees in each epoch."""

from importlib import import_module
from typing import TYPE_CHECKING

from tailwise.errors import TailwiseError, TailwiseWarning

if TYPE_CHECKING:
    from tailwise.api.jobs import add, clean, cluster, curate, embed, make_plan, score
    from tailwise.api.own_columns import attach, compute, detach
    from tailwise.api.pool import Pool
    from tailwise.api.reports import report
    from tailwise.api.stream import Stream
    from tailwise.api.takedown import withdraw
    from tailwise.api.training import evaluate, train
    from tailwise.api.trials import trial
    from tailwise.api.upkeep import prune, relocate
    from tailwise.api.verification import verify
    from tailwise.exports.export import export
    from tailwise.feed.batch import Batch, normalize
    from tailwise.feed.dataset import Dataset
    from tailwise.feed.loader import Loader
    from tailwise.feed.sampler import Sampler
    from tailwise.models.settings import Encoder
    from tailwise.plans.plan import Plan
    from tailwise.steps.user_step import Rows, Step
    from tailwise.vectors.clustering import find_clusters
    from tailwise.vectors.gain import information_gain
    from tailwise.vectors.kmeans import kmeans

__all__ = [
    "Batch",
    "Dataset",
    "Encoder",
    "Loader",
    "Plan",
    "Pool",
    "Rows",
    "Sampler",
    "Step",
    "Stream",
    "TailwiseError",
    "TailwiseWarning",
    "add",
    "attach",
    "clean",
    "cluster",
    "compute",
    "curate",
    "detach",
    "embed",
    "evaluate",
    "export",
    "find_clusters",
    "information_gain",
    "kmeans",
    "make_plan",
    "normalize",
    "prune",
    "relocate",
    "report",
    "score",
    "train",
    "trial",
    "verify",
    "withdraw",
]

# Each name is imported on first use: torch alone takes over a second.
_HOMES = {
    "export": "exports.export",
    "Batch": "feed.batch",
    "normalize": "feed.batch",
    "Dataset": "feed.dataset",
    "Loader": "feed.loader",
    "Sampler": "feed.sampler",
    "Pool": "api.pool",
    "Stream": "api.stream",
    "withdraw": "api.takedown",
    "prune": "api.upkeep",
    "relocate": "api.upkeep",
    "verify": "api.verification",
    "train": "api.training",
    "evaluate": "api.training",
    "trial": "api.trials",
    "report": "api.reports",
    "Encoder": "models.settings",
    "Rows": "steps.user_step",
    "Step": "steps.user_step",
    **dict.fromkeys(["attach", "compute", "detach"], "api.own_columns"),
    "Plan": "plans.plan",
    "find_clusters": "vectors.clustering",
    "information_gain": "vectors.gain",
    "kmeans": "vectors.kmeans",
    **dict.fromkeys(
        ["add", "clean", "cluster", "curate", "embed", "make_plan", "score"], "api.jobs"
    ),
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'tailwise' has no attribute {name!r}")
    return getattr(import_module(f"tailwise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
