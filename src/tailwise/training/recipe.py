"""Recipes: what to train and how, from a TOML file and the user's changes to it."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from itertools import zip_longest
from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError, require
from tailwise.feed.settings import TEMPLATE

BUILT_IN = Path(__file__).with_name("recipes")
CHOICES = {
    "objective": ("clip", "blip", "classifier"),
    "loss": ("softmax", "sigmoid"),
    "precision": ("auto", "bf16", "fp16", "fp32"),
    "token_mask": ("none", "random", "block"),
}
POSITIVE = ("samples", "size", "tokens", "batch", "micro_batch", "log_steps")
# A stopped run may go on with other values of these.
FREE = ("micro_batch", "workers", "compile", "recompute", "precision", "save_minutes", "log_steps")


@dataclass(frozen=True, kw_only=True)
class Stage:
    """`samples` and `warmup` count samples seen. `batch` is over all ranks."""

    samples: int = 100_000
    size: int = 224
    tokens: int = 32
    batch: int = 256
    micro_batch: int = 512
    lr: float = 5e-4
    warmup: int = 10_000
    scale: tuple[float, float] = (0.4, 1.0)
    patch_mask: float = 0.0
    token_mask: str = "none"

    @property
    def steps(self) -> int:
        return max(1, round(self.samples / self.batch))


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`config` is laid over the model's own. docs/train.md explains each setting."""

    stages: tuple[Stage, ...]
    objective: str = "clip"
    model: str = "ViT-B-16"
    config: dict[str, Any] = field(default_factory=dict)
    pretrained: str = ""
    vision_from: str = ""
    text_from: str = ""
    vocabulary: int = 0
    hardness: float = 1.0
    loss: str = "softmax"
    template: str = TEMPLATE
    betas: tuple[float, float] = (0.9, 0.95)
    weight_decay: float = 0.2
    max_norm: float = 0.0
    seed: int = 0
    precision: str = "auto"
    recompute: bool = False
    compile: bool = False
    workers: int = -1
    save_minutes: float = 10.0
    log_steps: int = 20


DEFAULTS = vars(Stage()) | vars(Recipe(stages=()))
OF_STAGE = tuple(own.name for own in fields(Stage))


def names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load(recipe: str | os.PathLike[str], changes: Mapping[str, Any] | None = None) -> Recipe:
    """Changes are named as in lr, stages.2.lr or config.embed_dim. `stages` keeps so many."""
    settings = _read(os.fspath(recipe), [])
    for name, value in sorted((changes or {}).items(), key=lambda item: "." in item[0]):
        settings = _laid_over(settings, _nested(name, value, len(settings["stages"])))
    shared = {name: settings.pop(name) for name in OF_STAGE if name in settings}
    stages = tuple(Stage(**_checked(shared | own, OF_STAGE)) for own in settings.pop("stages"))
    made = Recipe(stages=stages, **_checked(settings, tuple(DEFAULTS)))
    require(
        made.objective == "clip"
        or (made.loss, {s.token_mask for s in stages}) == ("softmax", {"none"}),
        "The sigmoid loss and token_mask are for the objective clip. Leave them out.",
    )
    require(
        "{c}" in made.template, f"template is {made.template!r}. Put {{c}} for the class in it."
    )
    require(
        made.objective == "classifier" or all(s.batch > 1 and s.tokens > 2 for s in stages),
        "Contrast needs a batch of 2 or more, and captions of 3 tokens or more. Raise those.",
    )
    return made


def parsed(change: str) -> tuple[str, Any]:
    """From NAME=VALUE, where the value is as in TOML, or else plain text."""
    name, equals, text = change.partition("=")
    require(equals, f"--set {change} lacks a value. Write it as in: --set lr=1e-3")
    try:
        return name.strip(), tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return name.strip(), text.strip()


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = dict(base)
    for name, value in over.items():
        nested = isinstance(value, dict) and isinstance(both.get(name), dict)
        both[name] = merged(both[name], value) if nested else value
    return both


def _read(name: str, extending: list[Path]) -> dict[str, Any]:
    near = (extending[-1].parent if extending else Path()) / Path(name).expanduser()
    path = BUILT_IN / f"{name.lower()}.toml" if name.lower() in names() else near.resolve()
    require(
        path.is_file() and path not in extending,
        f"There is no recipe {name!r}, or it extends itself. Give a TOML file, or one of: "
        f"{', '.join(names())}.",
    )
    try:
        own = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise TailwiseError(f"{path} is not TOML in UTF-8: {error}.") from None
    base = (
        _read(str(own.pop("extends")), [*extending, path]) if "extends" in own else {"stages": [{}]}
    )
    return _laid_over(base, own)


def _laid_over(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """A stage's setting that is given outside the stages holds for all of them."""
    stages = [{n: v for n, v in stage.items() if n not in over} for stage in base["stages"]]
    own = over.get("stages", [])
    if isinstance(own, int) and 0 < own <= len(stages):
        stages, own = stages[:own], []
    require(
        isinstance(own, list) and all(isinstance(stage, dict) for stage in own),
        f"stages is {own!r}. Give [[stages]] tables, or how many of the {len(stages)} to keep.",
    )
    return merged(base, over) | {
        "stages": [a | b for a, b in zip_longest(stages, own, fillvalue=dict[str, Any]())]
    }


def _nested(name: str, value: Any, stages: int) -> dict[str, Any]:
    first, *rest = name.split(".")
    if first == "stages" and rest:
        require(
            len(rest) == 2 and rest[0] in map(str, range(1, stages + 1)),
            f"There is no {name}. Stages count from 1 to {stages}, as in stages.1.lr.",
        )
        return {first: [{}] * (int(rest[0]) - 1) + [{rest[1]: value}]}
    for piece in rest[::-1]:
        value = {piece: value}
    return {first.replace("-", "_"): value}


def _checked(settings: dict[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    for name in settings.keys() - known:
        close = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(name, known, 1))
        raise TailwiseError(f"There is no setting {name!r} here.{close} Use: {', '.join(known)}.")
    return {name: _typed(name, value, DEFAULTS[name]) for name, value in settings.items()}


def _typed(name: str, value: Any, default: Any) -> Any:
    wrong = f"{name} is {value!r}. Give "
    if isinstance(default, tuple):
        require(
            isinstance(value, list | tuple) and len(value) == 2,
            f"{wrong}two, as in {list(default)}.",
        )
        return tuple(_typed(name, own, 0.0) for own in value)
    if type(default) not in (int, float):
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        require(type(value) is type(default), f"{wrong}a value like {default!r}.")
        require(
            value in CHOICES.get(name, [value]), f"{wrong}{' or '.join(CHOICES.get(name, ''))}."
        )
        return value
    least = 1 if name in POSITIVE else min(default, 0)
    below = 1 if name in ("patch_mask", "betas") else 2**63
    require(
        type(value) in (int, float) and least <= value < below and type(default)(value) == value,
        f"{wrong}a {'whole ' * (type(default) is int)}number from {least}"
        f"{' to below 1' * (below == 1)}.",
    )
    return type(default)(value)
