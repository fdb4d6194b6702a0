"""The names of splits, and which of them a user wants."""

import re

TRAIN, ALL, HELD_OUT = "train", "all", "held-out"
NAMES = {
    **dict.fromkeys(["train", "training", "restval", "trainval"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
# As in seg_test, ILSVRC2012_img_val, val2017, test_images and CycleGAN's testA.
FOLDER = re.compile(
    rf"(?:(?:.*[-_ ])?(?:seg|imgs?|images|data)[-_ ])?({'|'.join(NAMES)})"
    r"[-_ ]?(?:\d+|sets?|data|imgs|images|split|[ab])?"
)


def named(name: str) -> str | None:
    """The split that a folder or a cell such as "Val2017" stands for."""
    return NAMES[found[1]] if (found := FOLDER.fullmatch(name.strip().lower())) else None


def is_held_out(split: str | None) -> bool:
    """Whether it is validation or test data."""
    return named(split or "") not in (None, TRAIN)


def in_file_name(name: str) -> list[str]:
    """The splits that the words of a name stand for, as in val-0001.tar."""
    words = re.findall("[a-z]+", name.lower())
    return list(dict.fromkeys(NAMES[word] for word in words if word in NAMES))


def of_file(path: str) -> str | None:
    """The split of a shard or a table. Whatever lies in held-out data is held out too."""
    *folders, name = path.split("/")
    words = in_file_name(name)
    found = [*filter(None, map(named, folders)), *([TRAIN] if TRAIN in words else words[-1:])]
    return next(filter(is_held_out, found), TRAIN if found else None)


def is_wanted(split: str | None, wanted: str) -> bool:
    """`wanted` is as in --split. What belongs to no split is training data."""
    own = named(split or TRAIN) or str(split).strip().lower()
    chosen = {named(name) or name.strip().lower() for name in wanted.split(",")}
    return bool(chosen & {own, ALL}) or (HELD_OUT in chosen and own != TRAIN)


def is_guarded(split: str | None, wanted: str) -> bool:
    """Whether copies of this split's pictures must stay out of the pool too."""
    return is_held_out(split) and not is_wanted(split, wanted) and is_wanted(TRAIN, wanted)


def left_out(wanted: str) -> str:
    return f"not in the {wanted} split"


def described(splits: set[str], left: set[str]) -> list[str]:
    return [f"{name} (left out)" if name in left else name for name in sorted(splits)]
