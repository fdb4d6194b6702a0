"""The options that several commands share. One left out keeps the pool's recorded value."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tailwise.errors import TailwiseError
from tailwise.models.settings import EmbedSettings
from tailwise.plans.settings import DRAWS, METHODS, PlanSettings
from tailwise.vectors.settings import MEMORY_GIB, ClusterSettings

DEFAULT_POOL = Path("pool")


def _option(panel: str, metavar: str, text: str, default: object = None) -> Any:
    shown = False if default is None else str(default)
    return typer.Option(metavar=metavar, help=text, show_default=shown, rich_help_panel=panel)


Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SOURCE",
        help="Webdataset tars (braces, globs and :: work), or folders of tars or of pictures.",
        show_default=False,
    ),
]
Pool = Annotated[Path | None, _option("Options", "DIR", "The pool's folder.", "./pool")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Limit = Annotated[int | None, _option("Options", "N", "A quick look: add an even sample of N.")]
Device = Annotated[
    str | None, _option("Options", "NAME", "cuda, cuda:1, mps or cpu.", "the fastest here")
]

Encoder = Annotated[
    str | None,
    _option("Embedding", "NAME_OR_FOLDER", "A transformers vision model.", EmbedSettings.encoder),
]
EmbedSize = Annotated[
    int | None, _option("Embedding", "PX", "The size that it sees.", "the encoder's own")
]
Rebuild = Annotated[
    bool,
    typer.Option(
        "--rebuild",
        help="Replace vectors that came from another encoder or size.",
        rich_help_panel="Embedding",
    ),
]

Clusters = Annotated[str | None, _option("Clustering", "K|auto", "k, before merging.", "4·√N")]
Merge = Annotated[
    float | None,
    _option("Clustering", "COSINE", "Merge centroids this close.", ClusterSettings.merge),
]
Memory = Annotated[float | None, _option("Clustering", "GIB", "Its memory budget.", MEMORY_GIB)]
ClusterSeed = Annotated[
    int | None, _option("Clustering", "N", "Seeds k-means.", ClusterSettings.cluster_seed)
]

Name = Annotated[
    str, typer.Option("--name", metavar="NAME", help="The plan's name.", rich_help_panel="Plan")
]
Method = Annotated[str | None, _option("Plan", "M", f"{', '.join(METHODS)}.", PlanSettings.method)]
Alpha = Annotated[
    float | None,
    _option("Plan", "A", "Quotas follow size^A: 0 is even, 1 is random.", PlanSettings.alpha),
]
Fraction = Annotated[
    float | None, _option("Plan", "F", "An epoch as a share of the pool.", PlanSettings.fraction)
]
Samples = Annotated[int | None, _option("Plan", "T", "An epoch's length, in place of --fraction.")]
MaxRepeat = Annotated[
    str | None,
    _option("Plan", "N|none", "The most copies of a sample in an epoch.", PlanSettings.max_repeat),
]
Draw = Annotated[str | None, _option("Plan", "D", f"{', '.join(DRAWS)}.", PlanSettings.draw)]
Seed = Annotated[int | None, _option("Plan", "N", "Seeds the draw and order.", PlanSettings.seed)]

WORDS: dict[str, dict[str, str | None]] = {
    "clusters": {"auto": "auto"},
    "max_repeat": {"none": None},
}


def given(**options: Any) -> dict[str, Any]:
    """The options that the user typed, as the library takes them."""
    typed = {name: value for name, value in options.items() if value is not None}
    for name in typed.keys() & WORDS:
        text = typed[name].lower()
        try:
            typed[name] = WORDS[name][text] if text in WORDS[name] else int(text)
        except ValueError:
            flag, (word,) = name.replace("_", "-"), WORDS[name]
            raise TailwiseError(f"--{flag} is {text!r}. Give a whole number, or {word}.") from None
    return typed
