"""Telling whether a user's step is set up as it was. The pool keeps digests, never the values."""

import os
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cached_property
from numbers import Number
from types import SimpleNamespace
from typing import Any

import numpy as np
import xxhash

from tailwise.steps.user_columns import without_tensors

NOT_SETTINGS = ("reads", "writes", "batch_size")


def settings_of(step: Any) -> dict[str, str]:
    """A digest of each of its `settings`, or else of each public attribute that is data."""
    settings = getattr(step, "settings", None)
    named = _attributes(step) if settings is None else _as_mapping(settings)
    if named is None:
        named = {"settings": settings}
    described = {str(name): _described(value) for name, value in named.items()}
    return {
        name: xxhash.xxh3_64_hexdigest(text.encode())
        for name, text in described.items()
        if text is not None
    }


def _attributes(step: Any) -> dict[str, Any]:
    """Reading a property may load a model, so those are passed over."""
    return {
        name: getattr(step, name, None)
        for name in dir(step)
        if not (name.startswith("_") or name in NOT_SETTINGS)
        and not isinstance(getattr(type(step), name, None), property | cached_property)
    }


def _as_mapping(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, SimpleNamespace | Namespace):
        return vars(value)
    return dict(value.state_dict()) if hasattr(value, "named_parameters") else None


def _described(value: Any) -> str | None:
    """Equal for equal data, in any process. None for a function or any other object."""
    value = without_tensors(value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return f"{value.dtype} {value.shape} {xxhash.xxh3_64_hexdigest(value.tobytes())}"
    if value is None or isinstance(value, str | bytes | Number | np.generic | os.PathLike | Enum):
        return repr(value)
    if isinstance(value, set | frozenset):
        return repr(sorted(str(_described(item)) for item in value))
    if isinstance(value, list | tuple | np.ndarray):
        return repr([_described(item) for item in value])
    if (named := _as_mapping(value)) is not None:
        return repr(sorted((str(name), str(_described(item))) for name, item in named.items()))
    return None
