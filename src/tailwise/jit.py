"""How tight loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar, cast

from numba import njit

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def kernel(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Compiled once and cached. It releases the GIL, so that parts run side by side.

    Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
    """
    compiled = njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})(function)
    with suppress(RuntimeError):  # where no folder can be written, each process compiles anew
        compiled.enable_caching()
    return cast("Callable[Parameters, Result]", compiled)
