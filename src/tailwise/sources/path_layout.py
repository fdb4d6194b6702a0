"""What a source's paths say, with the user's options: which samples stay out, and their classes."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.sources import splits
from tailwise.sources.folder_names import LOOSE, read_folders
from tailwise.sources.settings import Context, Mistaken

FOLDER_NAMES = "folder names"


class PathLayout:
    """Without `has_splits`, the source has a better word on its splits than its paths are."""

    def __init__(
        self, folders: Iterable[str], context: Context, *, lone_class: bool, has_splits: bool = True
    ) -> None:
        self._settings = settings = context.settings
        # An evaluation set gives every row, also one under a folder named train.
        self._has_splits = has_splits and settings.split != splits.HELD_OUT
        self._meanings = read_folders(folders, self._is_split, lone_class=lone_class)
        found = {meaning.split for meaning in self._meanings.values()}
        is_all_that_was_named = context.stands_alone and len(found) == 1
        self._left_out = {
            split
            for split in found
            if self._has_splits
            and any(found)
            and not is_all_that_was_named
            and not splits.is_wanted(split, settings.wanted_split)
        }
        self._splits = found if self._has_splits else set()

    def _is_split(self, folder: str) -> bool:
        chosen = self._settings.split
        if not self._has_splits or chosen == splits.ALL:
            return False
        if chosen is None or not splits.is_wanted(splits.TRAIN, chosen):
            raise Mistaken(
                f"has the folder {folder} among others like it, so that may be held-out data or a "
                "class. Give --split train to leave it out, or --split all to keep it as a class"
            )
        return True

    def problem(self, folder: str) -> str | None:
        is_left_out = self._meanings[folder].split in self._left_out
        return splits.left_out(self._settings.wanted_split) if is_left_out else None

    def is_guarded(self, folder: str) -> bool:
        """Whether copies of its pictures must stay out of the pool too."""
        split = self._meanings[folder].split
        return split in self._left_out and splits.is_guarded(split, self._settings.wanted_split)

    def label(self, folder: str) -> str | None:
        return self._meanings[folder].label if self._settings.folder_classes else None

    def described(self) -> list[str]:
        def shown(names: set[str | None]) -> set[str]:
            return {name for name in names if name and name != LOOSE}

        return splits.described(shown(self._splits), shown(self._left_out))


def sorted_by_keys(
    samples: pa.Table, context: Context, *, has_splits: bool = True
) -> tuple[pa.Table, NDArray[np.bool_], dict[str, list[str]]]:
    """For a tar or a table: the samples, which of them are guarded, and what the keys gave.

    Such a source has its own places for captions and classes, and often has folders only to keep
    them small. So its folders are classes only where it gives nothing else to learn from.
    """
    keys = samples["key"]
    if not pc.any(pc.match_substring(keys, "/")).as_py():
        return samples, np.zeros(len(samples), bool), {}
    folders = pc.replace_substring_regex(keys, "/?[^/]*$", "", max_replacements=1)
    distinct = pc.unique(folders)
    names, places = distinct.to_pylist(), pc.index_in(folders, distinct)
    layout = PathLayout(names, context, lone_class=False, has_splits=has_splits)
    roles = {"splits": layout.described()}

    def with_column(name: str, values: Iterable[str | None]) -> pa.Table:
        column = pc.coalesce(pa.array(values, pa.string()).take(places), samples[name])
        return samples.set_column(samples.schema.get_field_index(name), name, column)

    samples = with_column("problem", map(layout.problem, names))
    has_captions = pc.any(pc.greater(pc.list_value_length(samples["captions"]), 0)).as_py()
    if not (has_captions or pc.count(samples["label"]).as_py()) and any(map(layout.label, names)):
        samples = with_column("label", map(layout.label, names))
        roles["classes"] = [FOLDER_NAMES]
    return samples, np.array(list(map(layout.is_guarded, names)))[np.asarray(places)], roles
