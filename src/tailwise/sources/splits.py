"""Keeping validation and test data out of a pool."""

from collections.abc import Sequence

TRAINING = {"train", "training"}
HELD_OUT = {"val", "valid", "validation", "dev", "eval", "test", "testing"}
NOT_TRAINING = "not in the train split"


def has_splits(names: Sequence[str]) -> bool:
    """Whether these relative paths lie in split folders.

    "train" can also be a class of vehicles, so it takes two further signs.
    """
    tops = {name.partition("/")[0].lower() for name in names if "/" in name}
    nested = any(in_training(name) and name.count("/") > 1 for name in names)
    only_splits = tops <= TRAINING | HELD_OUT
    return bool(tops & TRAINING) and sum((nested, only_splits, bool(tops & HELD_OUT))) >= 2


def in_training(name: str) -> bool:
    return name.partition("/")[0].lower() in TRAINING
