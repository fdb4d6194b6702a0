"""Making a public function whose keywords are the fields of a dataclass."""

import inspect
import os
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from tailwise.errors import require
from tailwise.options import Given, Settings, declared

Keywords = ParamSpec("Keywords")
Options = TypeVar("Options", bound=Settings)
Owner = TypeVar("Owner")
Result = TypeVar("Result")


def job(
    options_type: Callable[Keywords, Options],
) -> Callable[[Callable[[Options, Given], Result]], Callable[Keywords, Result]]:
    """Editors and mypy see the dataclass's own signature.

    The function gets all the options, with their defaults, and those that the caller has named.
    A wrong one is refused before any work is done.
    """

    def decorate(function: Callable[[Options, Given], Result]) -> Callable[Keywords, Result]:
        @wraps(function, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def call(*arguments: Any, **keywords: Any) -> Result:
            return function(*_parsed(options_type, arguments, keywords))

        signature = inspect.signature(options_type)
        returned = inspect.signature(function).return_annotation
        vars(call)["__signature__"] = signature.replace(return_annotation=returned)
        return call

    return decorate


def job_method(
    options_type: Callable[Keywords, Options],
) -> Callable[
    [Callable[[Owner, Options, Given], Result]], Callable[Concatenate[Owner, Keywords], Result]
]:
    """As `job`, for a method."""

    def decorate(method: Callable[[Owner, Options, Given], Result]) -> Any:
        def call(self: Owner, /, *arguments: Any, **keywords: Any) -> Result:
            return method(self, *_parsed(options_type, arguments, keywords))

        owner = inspect.signature(call).parameters["self"]
        parameters = inspect.signature(options_type).parameters.values()
        vars(call)["__signature__"] = inspect.Signature([owner, *parameters])
        return call

    return decorate


def _parsed(options_type: Any, arguments: tuple[Any, ...], keywords: Given) -> tuple[Any, Given]:
    """None counts as left out. A last positional option that may be `repeated` takes the rest."""
    known = declared(options_type)
    for name in keywords:
        require(name in known, f"There is no option {name!r}. There are: {', '.join(known)}.")
    positional = [field.name for field in fields(options_type) if not field.kw_only]
    if len(arguments) > len(positional) and known[positional[-1]][1].repeated:
        arguments = (*arguments[: len(positional) - 1], arguments[len(positional) - 1 :])
    named = inspect.signature(options_type).bind(*arguments, **keywords).arguments
    given = options_type.completed(
        {
            name: _plain(value)
            for name, value in named.items()
            if value is not None or known[name][1].none_is_a_value
        }
    )
    return options_type(**{name: given[name] for name in known.keys() & given}), given


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
