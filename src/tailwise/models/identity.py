"""Whether two encoders' vectors may be mixed, going by the identities that a pool records."""

from typing import Any

import numpy as np

SAME_PROBE_COSINE = 0.999  # rounding differs between devices and number types


def is_same_model(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """An object has no weights to compare, so its identity is a `probe`: some of its output."""
    if not ("probe" in one and "probe" in other and one["width"] == other["width"]):
        return one == other
    first, second = np.array(one["probe"]), np.array(other["probe"])
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return bool(first @ second >= SAME_PROBE_COSINE * lengths)


def described(name: str, identity: dict[str, Any]) -> str:
    if "given" in identity:
        return f"{identity['given'] or 'given files'}, {identity['width']} wide"
    if "probe" in identity:
        return f"{name} that gives a test picture the vector {identity['probe'][:2]}..."
    case = " with captions in lower case" if identity.get("lower_case") else ""
    return f"{name} (weights {identity['weights'][:8]}) at {identity['size']} px{case}"
