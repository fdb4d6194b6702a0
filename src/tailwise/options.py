"""Declaring an option once. Its flag, its help and its Python keyword all follow from that.

An option is a field of a `Settings` dataclass, or a parameter of a public function:

    neighbours: Annotated[int, Option("How many samples to compare with.", "K")] = 4
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Self,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from tailwise.errors import TailwiseError

POOL = "pool"  # the default folder

PathName = str | os.PathLike[str]
Auto = Literal["auto"]
Given = dict[str, Any]  # the options that a caller has named

# For each type that an option may have: the values that pass for it, and what to call them.
KINDS: dict[Any, tuple[Any, str]] = {
    bool: (bool, "True or False"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),
}


@dataclass(frozen=True)
class Option:
    """What `--help` says of an option, and how it is typed on the command line.

    `default` describes a default that is not a plain value. `off` is the flag that turns a switch
    off. A `common` option is listed first. With `none_is_a_value`, None does not mean "left out".
    """

    help: str
    metavar: str | None = None
    default: str | None = None
    off: str | None = None
    common: bool = False
    repeated: bool = False
    positional: bool = False
    none_is_a_value: bool = False


PoolFolder = Annotated[PathName, Option("The pool's folder.", "DIR", common=True)]
Device = Annotated[str | None, Option("cuda, cuda:1, mps or cpu.", "NAME", "the fastest here")]
PlanName = Annotated[str | None, Option("A plan, or a version: default@3.", "NAME", "default")]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Options that belong together. `GROUP` is their heading in `--help`.

    Each value is checked against its field's type. A subclass adds its own checks, and calls
    `super()` in both methods, so that a job can inherit from several.
    """

    GROUP: ClassVar[str] = "Options"

    def __post_init__(self) -> None:
        own_class: Any = type(self)
        for name, (type_, _) in declared(own_class).items():
            _check_type(name, getattr(self, name), type_)

    @classmethod
    def completed(cls, given: Given) -> Given:
        """The given options in the form that a pool records, with any others that they imply."""
        return given

    @classmethod
    def names(cls) -> set[str]:
        return {field.name for field in fields(cls)}

    def updated(self, given: Mapping[str, Any]) -> Self:
        """With those of the given options that are its own."""
        return replace(self, **{name: given[name] for name in self.names() & given.keys()})


@cache
def declared(owner: Any) -> dict[str, tuple[Any, Option]]:
    """The type and the `Option` of each field of a dataclass, or parameter of a function."""
    hints = get_type_hints(owner, include_extras=True)
    return {name: get_args(hint) for name, hint in hints.items() if get_origin(hint) is Annotated}


def alternatives(type_: Any) -> tuple[list[Any], list[str]]:
    """The types in a union, and its literal words."""
    members = get_args(type_) if get_origin(type_) in (Union, UnionType) else (type_,)
    literals = [member for member in members if get_origin(member) is Literal]
    types = [member for member in members if member not in literals]
    return types, [word for literal in literals for word in get_args(literal)]


def _check_type(name: str, value: object, type_: Any) -> None:
    types, words = alternatives(type_)
    if (value is None and NoneType in types) or (isinstance(value, str) and value in words):
        return
    classes = [KINDS[own][0] if own in KINDS else get_origin(own) or own for own in types]
    if isinstance(value, tuple(classes)):
        return
    if not types:
        raise TailwiseError(f"There is no {name} {value!r}. Use {', '.join(words)}.")
    wanted = [KINDS[own][1] for own in types if own in KINDS] + words
    raise TailwiseError(f"{name} is {value!r}. Give {' or '.join(wanted)}.")


def local_path(option: str, path: object) -> str:
    """As an absolute path, so that the pool finds it from anywhere."""
    if not isinstance(path, str) or "://" in path:
        raise TailwiseError(f"--{option} takes local files, not {path!r}. Download or mount them.")
    return os.path.abspath(os.path.expanduser(path))
