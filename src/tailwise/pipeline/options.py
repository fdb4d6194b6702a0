"""Options that a caller gives, laid over the settings that a pool has recorded."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, Literal, TypedDict, TypeVar

import numpy as np

from tailwise.errors import require
from tailwise.models.settings import EmbedSettings
from tailwise.plans.settings import PlanSettings
from tailwise.vectors.settings import ClusterSettings

Settings = TypeVar("Settings", EmbedSettings, ClusterSettings, PlanSettings)


class EmbedOptions(TypedDict, total=False):
    encoder: str | os.PathLike[str]
    embed_size: int


class ClusterOptions(TypedDict, total=False):
    clusters: int | Literal["auto"]
    merge: float
    cluster_seed: int


class PlanOptions(TypedDict, total=False):
    method: str
    alpha: float
    fraction: float
    samples: int
    max_repeat: int | None
    draw: str
    seed: int


class CurateOptions(EmbedOptions, ClusterOptions, PlanOptions):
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
    if given.get("clusters") == "auto":
        given["clusters"] = None
    over(EmbedSettings(), given)
    over(ClusterSettings(), given)
    over(PlanSettings(), given)
    return given


def over(recorded: Settings, given: Mapping[str, Any]) -> Settings:
    return replace(recorded, **{f.name: given[f.name] for f in fields(recorded) if f.name in given})


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
