"""How tight loops are compiled."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from numba import njit

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def kernel(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Compiled once and cached. It releases the GIL, so that parts run side by side.

    Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
    """
    compile_ = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
    return cast("Callable[Parameters, Result]", compile_(function))
