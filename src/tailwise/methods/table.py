"""The methods by name."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from tailwise.methods import presets

if TYPE_CHECKING:
    from tailwise.methods.method import Method

NAMES = tuple(module.name.replace("_", "-") for module in pkgutil.iter_modules(presets.__path__))


@cache
def method_named(name: str) -> "Method":
    method: Method = import_module(f"{presets.__name__}.{name.replace('-', '_')}").Preset(name)
    return method
