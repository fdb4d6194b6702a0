"""Options that a caller gives, laid over the settings that a pool has recorded."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, Literal, TypedDict, TypeVar

import numpy as np

from tailwise import remote
from tailwise.errors import require
from tailwise.filters import choice
from tailwise.models.settings import NO_CAPTIONER, CleanSettings, EmbedSettings
from tailwise.plans.settings import FILTERS, PlanSettings
from tailwise.sources.settings import FIELDS, ReadSettings
from tailwise.vectors.settings import ClusterSettings, ScoreSettings

Settings = TypeVar(
    "Settings",
    ReadSettings,
    EmbedSettings,
    CleanSettings,
    ScoreSettings,
    ClusterSettings,
    PlanSettings,
)


class ReadOptions(TypedDict, total=False):
    images: str | os.PathLike[str]
    split: str
    image_field: str
    caption_field: str
    label_field: str
    key_field: str
    folder_classes: bool


class GivenOptions(TypedDict, total=False):
    embeddings: str | os.PathLike[str]
    embeddings_array: str


class AddOptions(ReadOptions, GivenOptions):
    pass


class PairOptions(TypedDict, total=False):
    pair_encoder: str | os.PathLike[str]


class EncoderOptions(PairOptions, total=False):
    encoder: str | os.PathLike[str]
    embed_size: int


class EmbedOptions(EncoderOptions, GivenOptions):
    pass


class CleanOptions(TypedDict, total=False):
    clean: bool
    delta: float | Literal["auto"]
    captioner: str | os.PathLike[str]
    captioner_model: str
    captioner_requests: int
    captioner_timeout: float
    wrong_labels: str


class ScoreOptions(TypedDict, total=False):
    neighbours: int
    index: str
    duplicates: str
    duplicate_cosine: float


class ClusterOptions(TypedDict, total=False):
    clusters: int | Literal["auto"]
    merge: float | Literal["auto"]
    cluster_seed: int
    text_weight: float


class PlanOptions(TypedDict, total=False):
    method: str
    alpha: float | Literal["auto"]
    fraction: float
    samples: int
    max_repeat: int | Literal["auto"] | None
    draw: str
    order: str
    seed: int
    gain: str
    raw_gain: bool
    uneven: bool
    where: str
    top: str
    subset: str | os.PathLike[str]


class CleanJobOptions(PairOptions, CleanOptions):
    pass


class StreamOptions(EncoderOptions, CleanOptions, ScoreOptions):
    pass


class CurateOptions(AddOptions, StreamOptions, ClusterOptions, PlanOptions):
    pass


def checked(options: Mapping[str, Any], known: type) -> dict[str, Any]:
    """The options as plain values, refused now if any is wrong, not after hours of embedding.

    None means "left out", except in `max_repeat`, where it means no cap.
    """
    for name in options:
        names = ", ".join(known.__annotations__)
        require(name in known.__annotations__, f"There is no option {name!r}. There are: {names}.")
    given = {n: _plain(v) for n, v in options.items() if v is not None or n == "max_repeat"}
    require(not {"fraction", "samples"} <= given.keys(), "Give fraction or samples, not both.")
    if "fraction" in given:
        given["samples"] = None
    for name, switch in ("alpha", "auto_alpha"), ("max_repeat", "auto_repeat"):
        if name in given:
            given[switch] = given[name] == "auto"
            given[name] = getattr(PlanSettings, name) if given[switch] else given[name]
    if given.keys() & CleanOptions.__annotations__:  # nobody names a δ or a captioner to no end
        given.setdefault("clean", True)
    if "captioner" in given:  # a model's name belongs to one server
        given.setdefault("captioner_model", None)
        if str(given["captioner"]).lower() == NO_CAPTIONER:
            given["captioner"] = NO_CAPTIONER
    given |= {name: None for name in ("clusters", "delta", "merge") if given.get(name) == "auto"}
    given |= {name: None for name in FILTERS if str(given.get(name, 0)).lower() in ("none", "")}
    for name in given.keys() & {"subset", "embeddings"}:
        if isinstance(given[name], str):
            require(
                "://" not in given[name], f"--{name} takes local files. Download or mount them."
            )
            pieces = given[name].split("::") if name == "embeddings" else [given[name]]
            given[name] = "::".join(os.path.abspath(os.path.expanduser(p)) for p in pieces)
    if images := given.get("images"):
        remote.forget()
        folder = remote.place(images)
        require(folder.is_dir(), f"--images {images} is not a folder. Check the path.")
        given["images"] = str(folder.resolve())
    given |= {name: str(given[name]).strip(" .").lower() for name in given.keys() & FIELDS}
    if given.keys() & {"encoder", "embed_size"}:
        require("embeddings" not in given, "Give embeddings or an encoder and its size, not both.")
        given["embeddings"] = None
    over(ReadSettings(), given)
    over(EmbedSettings(), given)
    over(CleanSettings(), given)
    over(ScoreSettings(), given)
    over(ClusterSettings(), given)
    choice.check(over(PlanSettings(), given))
    return given


def over(recorded: Settings, given: Mapping[str, Any]) -> Settings:
    return replace(recorded, **{f.name: given[f.name] for f in fields(recorded) if f.name in given})


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
