"""What a set's classes are called, and the sentences that they are put into."""

import re
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray
from open_clip import IMAGENET_CLASSNAMES, OPENAI_IMAGENET_TEMPLATES
from timm.data import ImageNetInfo

from tailwise.columns.table import tally
from tailwise.columns.view import View
from tailwise.errors import TailwiseError, require
from tailwise.sources.delimited import lines_of
from tailwise.sources.settings import Mistaken
from tailwise.store.snapshot import Snapshot

IMAGENET = "imagenet"
ROWS_TO_COUNT = 2**18


def listed(listing: str) -> list[str]:
    return list(IMAGENET_CLASSNAMES) if listing.lower() == IMAGENET else _lines(listing)


def class_names(own: list[str], listing: str | None) -> list[str]:
    """In words. `own` are as the set spells them; numbers are places in the `listing`."""
    synsets = dict(zip(ImageNetInfo().label_names(), IMAGENET_CLASSNAMES, strict=True))
    words = [synsets.get(name) or re.sub(r"^\d+\.", "", name).replace("_", " ") for name in own]
    if not listing:
        return words
    names, numbered = listed(listing), all(name.isdecimal() for name in own)
    spelt = {name.lower().replace("_", " ") for name in names}
    if not numbered and spelt.issuperset(map(str.lower, words)):
        return words
    require(
        max(map(int, own)) < len(names) if numbered else len(own) == len(names),
        f"{listing} names {len(names):,} classes, and the set has {len(own):,}, up to {own[-1]}. "
        "Give a line for each, in order.",
    )
    return [names[int(name)] for name in own] if numbered else names


def templates(given: str) -> list[str]:
    if given.lower() == IMAGENET:
        return [template("{c}") for template in OPENAI_IMAGENET_TEMPLATES]
    found = [
        text.replace("{}", "{c}")
        for text in ([given] if re.search("{c?}", given) else _lines(given))
    ]
    require(
        found and all("{c}" in text for text in found), f"Each template of {given} needs a {{c}}."
    )
    return found


def counts(pool: Snapshot, own: list[str], words: list[str]) -> NDArray[np.int64]:
    """How common each class is in an even sample of a pool: by label, or else by mention."""
    view = View(pool, slice(None, None, 1 + pool.rows // ROWS_TO_COUNT))
    labelled = tally(view.name_of(view.label).filter(~view.dropped))
    by_words = dict(zip(class_names(list(labelled), None), labelled.values(), strict=True))
    found = np.array([labelled[a] or by_words.get(b, 0) for a, b in zip(own, words, strict=True)])
    if found.any():
        return found
    captions = pc.utf8_lower(view.caption.filter(~view.dropped).drop_null())
    patterns = (rf"\b\Q{name.lower()}\E(e?s)?\b" for name in words)
    return np.array([pc.sum(pc.match_substring_regex(captions, p)).as_py() or 0 for p in patterns])


def _lines(path: str) -> list[str]:
    try:
        return [line.strip() for line in lines_of(Path(path).expanduser()) if line.strip()]
    except (Mistaken, OSError) as error:
        raise TailwiseError(f"{path} cannot be used: {error}. Give a text file.") from None
