"""The one rule that reads splits and classes from paths, in a folder, a tar or a table."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tailwise.sources import splits

Folder = tuple[str, ...]

LOOSE = "."  # the "split" of pictures that lie beside split folders
CONTAINERS = frozenset({"", ".", "..", "data", "image", "images", "img", "imgs", "jpegimages"})


class Meaning(NamedTuple):
    """`split` is spelt as its folder is."""

    split: str | None
    label: str | None


class _Place(NamedTuple):
    """A folder's split, and how many of its names lead into that split."""

    split: str | None = None
    depth: int = 0


def read_folders(
    paths: Iterable[str], is_split: Callable[[str], bool], *, lone_class: bool
) -> dict[str, Meaning]:
    """The split and the class of each of these folders, which hold pictures.

    `is_split` decides on a folder such as "test" or "valid" that could also be a class. With
    `lone_class`, a folder that holds all the pictures is their class.
    """
    folders = {path: tuple(path.split("/")) if path else () for path in paths}
    places = _places(list(folders.values()), is_split)
    groups: dict[Folder, list[Folder]] = defaultdict(list)
    for folder, place in places.items():
        groups[folder[: place.depth]].append(folder[place.depth :])
    below = {
        top: _classes(rests, lone_class or bool(top), top[-1:]) for top, rests in groups.items()
    }
    above = _classes([top[:-1] for top in groups if top], False, ())  # as in cat/train, dog/train
    meanings = {}
    for path, folder in folders.items():
        split, depth = places[folder]
        label = below[folder[:depth]][folder[depth:]] or (
            above[folder[: depth - 1]] if depth else None
        )
        meanings[path] = Meaning(split, label)
    return meanings


def _places(folders: list[Folder], is_split: Callable[[str], bool]) -> dict[Folder, _Place]:
    """Walk down from the top. Below a held-out split, no name means a split any more."""
    places: dict[Folder, _Place] = {}
    pending = [(0, folders, _Place())]
    while pending:
        depth, group, place = pending.pop()
        children = _by_name(group, depth)
        found = _splits_among(children, depth, place, is_split)
        has_train = splits.TRAIN in map(splits.named, found)
        for name, inside in children.items():
            own = place
            if name in found:
                own = _Place(name, depth + 1)
            elif has_train and len(found) > 1:  # beside train and test, it is not training data
                own = _Place(name or LOOSE, depth + 1 if name else depth)
            if name is None or (name in found and splits.is_held_out(name)):
                places |= dict.fromkeys(inside, own)
            else:
                pending.append((depth + 1, inside, own))
    return places


def _by_name(folders: list[Folder], depth: int) -> dict[str | None, list[Folder]]:
    """By their names at this depth. None is for the folder that ends above it."""
    children = defaultdict(list)
    for folder in folders:
        children[folder[depth] if len(folder) > depth else None].append(folder)
    return children


def _splits_among(
    children: dict[str | None, list[Folder]],
    depth: int,
    place: _Place,
    is_split: Callable[[str], bool],
) -> list[str]:
    """Which of these sibling folders are splits. "train" is also a class of vehicles."""
    names = [name for name in children if name is not None]
    found = [name for name in names if splits.named(name)]
    held_out, others = list(filter(splits.is_held_out, found)), len(names) - len(found)
    if splits.named(place.split or "") == splits.TRAIN:  # there, the folders are mostly classes
        return found if held_out and len(found) > len(held_out) and not others else []
    if not held_out:
        return [] if others else found
    are_flat = all(len(folder) <= depth + 1 for inside in children.values() for folder in inside)
    if are_flat and others >= len(found) and all(name.lower() in splits.NAMES for name in found):
        return found if is_split("/".join(children[held_out[0]][0])) else []
    return found


def _classes(folders: list[Folder], lone_class: bool, split: Folder) -> dict[Folder, str | None]:
    """Each one's name at the first depth where they differ. The folders above only wrap them."""
    named, depth = [folder for folder in folders if folder], 0
    while named and len(children := _by_name(named, depth)) == 1 and None not in children:
        depth += 1
    if named and None in children:  # pictures lie in the last folder that they all share
        shared = [name for name in named[0][:depth] if name.lower() not in CONTAINERS]
        shared = [name for name in shared if name not in split]
        if shared or len(children) == 1:
            label = shared[-1] if shared and lone_class else None
            return {folder: label if folder else None for folder in folders}
    return {folder: folder[depth] if len(folder) > depth else None for folder in folders}
