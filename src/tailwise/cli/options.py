"""The options that several commands share. One left out keeps the pool's recorded value."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tailwise.errors import TailwiseError
from tailwise.exports.settings import FORMATS, SHARD_SIZE
from tailwise.models.settings import (
    KEY_VARIABLE,
    PAIR_ENCODER,
    WRONG_LABELS,
    CleanSettings,
    EmbedSettings,
)
from tailwise.plans.settings import DRAWS, GAINS, METHODS, ORDERS, PlanSettings
from tailwise.vectors.settings import (
    DUPLICATES,
    INDEX_NAMES,
    MEMORY_GIB,
    ClusterSettings,
    ScoreSettings,
)

DEFAULT_POOL = Path("pool")


def _option(panel: str, metavar: str, text: str, default: object = None) -> Any:
    shown = False if default is None else str(default)
    return typer.Option(metavar=metavar, help=text, show_default=shown, rich_help_panel=panel)


def _flag(panel: str, names: str, text: str) -> Any:
    return typer.Option(names, help=text, show_default=False, rich_help_panel=panel)


Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SOURCE",
        help="Tars, folders, tables or annotation files, also at s3://. Braces, globs and :: work.",
        show_default=False,
    ),
]
Key = Annotated[
    str, typer.Argument(metavar="KEY", help="A webdataset key, or a picture's path in its folder.")
]
Source = Annotated[str | None, _option("Options", "PATH", "Its source, where keys repeat.")]
Pool = Annotated[Path | None, _option("Options", "DIR", "The pool's folder.", "./pool")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Limit = Annotated[int | None, _option("Options", "N", "A quick look: add an even sample of N.")]
Device = Annotated[
    str | None, _option("Options", "NAME", "cuda, cuda:1, mps or cpu.", "the fastest here")
]
Engine = Annotated[
    str | None, _option("Options", "local|ray", "ray uses all GPUs, or a cluster.", "local")
]
RayAddress = Annotated[
    str | None, _option("Options", "HOST:PORT|auto", "A Ray cluster.", "RAY_ADDRESS, or a new one")
]

Images = Annotated[
    str | None, _option("Sources", "ROOT", "Where a table's paths start.", "the table's folder")
]
Split = Annotated[str | None, _option("Sources", "NAME,...|all", "The splits to use.", "train")]
ImageField = Annotated[str | None, _option("Sources", "NAME", "The pictures' column or suffix.")]
CaptionField = Annotated[str | None, _option("Sources", "NAME", "A column, suffix or JSON field.")]
LabelField = Annotated[str | None, _option("Sources", "NAME", "A column, suffix or JSON field.")]
KeyField = Annotated[str | None, _option("Sources", "NAME", "The column that names the samples.")]
FolderClasses = Annotated[
    bool | None,
    _flag("Sources", "--folder-classes/--no-folder-classes", "Take folders' names as classes."),
]
Embeddings = Annotated[
    str | None, _option("Embedding", "PATH", "Vectors that you have, in place of an encoder.")
]
EmbeddingsArray = Annotated[str | None, _option("Embedding", "NAME", "Their array in an .npz.")]
SameModel = Annotated[
    bool, _flag("Embedding", "--same-model", "Vouch that they may be mixed with the pool's.")
]
Encoder = Annotated[
    str | None,
    _option("Embedding", "NAME_OR_FOLDER", "A transformers vision model.", EmbedSettings.encoder),
]
EmbedSize = Annotated[
    int | None, _option("Embedding", "PX", "The size that it sees.", "the encoder's own")
]
PairEncoder = Annotated[
    str | None,
    _option(
        "Embedding", "NAME_OR_FOLDER", "SigLIP, CLIP or BLIP, to score captions.", PAIR_ENCODER
    ),
]
Rebuild = Annotated[
    bool, _flag("Embedding", "--rebuild", "Replace another model's vectors or captions.")
]

Clean = Annotated[
    bool | None,
    _flag("Cleaning", "--clean/--no-clean", "Repair or drop wrong captions and labels."),
]
Delta = Annotated[
    str | None, _option("Cleaning", "COSINE|auto", "The least score of a caption.", "auto")
]
Captioner = Annotated[
    str | None,
    _option(
        "Cleaning",
        "NAME|URL|none",
        f"A model, or an OpenAI-compatible server with its key in {KEY_VARIABLE}.",
        CleanSettings.captioner,
    ),
]
CaptionerModel = Annotated[
    str | None, _option("Cleaning", "NAME", "The server's model.", "its only one")
]
CaptionerRequests = Annotated[
    int | None, _option("Cleaning", "N", "Requests at once.", CleanSettings.captioner_requests)
]
CaptionerTimeout = Annotated[
    float | None, _option("Cleaning", "SECONDS", "For each one.", CleanSettings.captioner_timeout)
]
WrongLabels = Annotated[
    str | None,
    _option("Cleaning", "WHAT", f"{', '.join(WRONG_LABELS)}.", CleanSettings.wrong_labels),
]

Score = Annotated[
    bool, _flag("Scoring", "--score/--no-score", "Compute gains even if nothing needs them.")
]
Neighbours = Annotated[
    int | None, _option("Scoring", "K", "Earlier samples in a gain.", ScoreSettings.neighbours)
]
Index = Annotated[
    str | None, _option("Scoring", "NAME", f"{', '.join(INDEX_NAMES)}.", ScoreSettings.index)
]
Duplicates = Annotated[
    str | None, _option("Scoring", "WHAT", f"{', '.join(DUPLICATES)}.", ScoreSettings.duplicates)
]
DuplicateCosine = Annotated[
    float | None,
    _option("Scoring", "COSINE", "Pictures this close match.", ScoreSettings.duplicate_cosine),
]
Exclude = Annotated[
    list[str] | None,
    _option("Scoring", "SOURCE|none", "Drop what matches this evaluation set. May be repeated."),
]

Clusters = Annotated[str | None, _option("Clustering", "K|auto", "k, the most clusters.", "4·√N")]
Merge = Annotated[
    str | None,
    _option(
        "Clustering",
        "COSINE|auto",
        "Merge centroids this close; the paper uses 0.7.",
        "auto: linkage",
    ),
]
TextWeight = Annotated[
    float | None,
    _option("Clustering", "W", "The captions' share, 0 to 1.", ClusterSettings.text_weight),
]
Refit = Annotated[bool, _flag("Clustering", "--refit", "Fit all clusters anew; numbers change.")]
Memory = Annotated[float | None, _option("Clustering", "GIB", "Its memory budget.", MEMORY_GIB)]
ClusterSeed = Annotated[
    int | None, _option("Clustering", "N", "Seeds k-means.", ClusterSettings.cluster_seed)
]

Name = Annotated[
    str, typer.Option("--name", metavar="NAME", help="The plan's name.", rich_help_panel="Plan")
]
Method = Annotated[str | None, _option("Plan", "M", f"{', '.join(METHODS)}.", PlanSettings.method)]
Alpha = Annotated[
    str | None,
    _option(
        "Plan",
        "A|auto",
        "Quotas follow size^A: 0 is even, 1 is random.",
        f"auto: {PlanSettings.alpha}, or more for concepts that are even",
    ),
]
Fraction = Annotated[
    float | None, _option("Plan", "F", "An epoch as a share of the pool.", PlanSettings.fraction)
]
Samples = Annotated[int | None, _option("Plan", "T", "An epoch's length, in place of --fraction.")]
MaxRepeat = Annotated[
    str | None,
    _option(
        "Plan",
        "N|none|auto",
        "The most copies of a sample in an epoch.",
        f"auto: {PlanSettings.max_repeat}, or fewer for concepts",
    ),
]
Draw = Annotated[str | None, _option("Plan", "D", f"{', '.join(DRAWS)}.", PlanSettings.draw)]
Order = Annotated[
    str | None,
    _option("Plan", "O", f"{', '.join(ORDERS)}.", "auto: shards for s3:// sources, else shuffle"),
]
Seed = Annotated[int | None, _option("Plan", "N", "Seeds the draw and order.", PlanSettings.seed)]
Gain = Annotated[str | None, _option("Plan", "G", f"{', '.join(GAINS)}.", PlanSettings.gain)]
RawGain = Annotated[
    bool | None,
    _flag("Plan", "--raw-gain/--corrected-gain", "Raw gain favours early samples, as published."),
]
Uneven = Annotated[
    bool | None, _flag("Plan", "--uneven/--even", "Two-phase epochs of the published lengths.")
]
Where = Annotated[
    str | None, _option("Filters", "EXPR|none", "A condition: \"width >= 256 and lang == 'en'\".")
]
Top = Annotated[
    str | None, _option("Filters", "COLUMN:SHARE|none", "Keep the highest share: score:0.3.")
]
Subset = Annotated[
    str | None, _option("Filters", "FILE|none", "Keep the uids, keys or rows that a file lists.")
]

PlanVersion = Annotated[
    str | None, _option("Options", "NAME", "A plan, or a version such as default@3.", "default")
]
Report = Annotated[bool, _flag("Options", "--report/--no-report", "Write report.html in the pool.")]
ReportOut = Annotated[Path | None, _option("Options", "FILE", "Where.", "report.html in the pool")]
Format = Annotated[str, _option("Options", "F", f"{', '.join(FORMATS)}.")]
Out = Annotated[str, _option("Options", "PATH|s3://", "The file, or for webdataset the folder.")]
Epochs = Annotated[str | None, _option("Options", "N|A-B", "One epoch, or several.", 0)]
ShardSize = Annotated[int | None, _option("Options", "N", "Samples in a tar.", SHARD_SIZE)]
Overwrite = Annotated[bool, _flag("Options", "--overwrite", "Replace an earlier export.")]

# Options that take a number or a word: the number's type, and what each word means.
AUTO: dict[str, str | None] = {"auto": "auto"}
WORDS = {
    "alpha": (float, AUTO),
    "clusters": (int, AUTO),
    "delta": (float, AUTO),
    "merge": (float, AUTO),
    "max_repeat": (int, {"none": None} | AUTO),
}
NOT_OPTIONS = ("sources", "pool", "json")


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    """Of a command's arguments, the options that the user typed, as the library takes them."""
    typed = {
        n: value for n, value in arguments.items() if value is not None and n not in NOT_OPTIONS
    }
    for name in typed.keys() & WORDS:
        text, (number, words) = typed[name].lower(), WORDS[name]
        try:
            typed[name] = words[text] if text in words else number(text)
        except ValueError:
            flag, whole = name.replace("_", "-"), "whole " * (number is int)
            raise TailwiseError(
                f"--{flag} is {text!r}. Give a {whole}number, or {' or '.join(words)}."
            ) from None
    return typed
