"""A pool as it stood at one commit."""

import json
import os
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from tailwise.errors import TailwiseError
from tailwise.mapped import map_array
from tailwise.remote import is_remote
from tailwise.store.files import map_table
from tailwise.store.manifest import Column, Manifest
from tailwise.store.schemas import MISSING, SCHEMAS
from tailwise.store.stacked import StackedArray

EXCLUDED_FOLDER = "excluded"  # the evaluation sets, as a pool inside the pool


class Snapshot:
    """Reads columns. It needs no lock, and never sees a later commit."""

    def __init__(self, root: Path, manifest: Manifest) -> None:
        self.root = root
        self.manifest = manifest
        self._mapped: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.root, self.manifest)

    @staticmethod
    def open(root: Path) -> "Snapshot":
        """The newest commit. Its files are mapped at once, so a writer may delete them."""
        while True:
            snapshot = Snapshot(root.absolute(), Manifest.read(root))
            try:
                return snapshot.mapped()
            except TailwiseError:
                if Manifest.read(root) == snapshot.manifest:
                    raise

    def after(self, manifest: Manifest) -> "Snapshot":
        """A later commit, which need not map again what the two share."""
        later = Snapshot(self.root, manifest)
        later._mapped = {n: self._mapped[n] for n in manifest.column_files & self._mapped.keys()}
        return later

    def mapped(self) -> "Snapshot":
        for column in self.manifest.columns.values():
            for name in column.all_files:
                self.file(name)
        return self

    @property
    def rows(self) -> int:
        return self.column("samples").rows

    @property
    def is_quick_look(self) -> bool:
        """Whether some source has only a sample of itself in the pool."""
        return any(self.lookup("sources")["sampled"].to_pylist())

    @cached_property
    def roots(self) -> list[str]:
        """For each source, the file or folder that its pictures lie in. It may be the pool's."""
        sources = self.lookup("sources").select(["root", "path"]).to_pydict().values()
        return [self.place(root or path) for root, path in zip(*sources, strict=True)]

    def place(self, recorded: str) -> str:
        return recorded if is_remote(recorded) else os.path.join(self.root, recorded)

    @cached_property
    def missing_sources(self) -> list[int]:
        problems = self.lookup("sources")["problem"].to_pylist()
        return [number for number, problem in enumerate(problems) if problem == MISSING]

    @property
    def delta_suits(self) -> bool:
        """Whether the recorded δ is on the scale of the pair encoder that the pool now has."""
        meant_for = self.column("clean").made_by.get("encoder")
        return meant_for in (None, self.column("fits").made_by.get("identity"))

    @cached_property
    def delta(self) -> float | None:
        """The least score of a caption that fits: the user's, or else the derived one."""
        made_by = self.column("clean").made_by
        if not (made_by and made_by["settings"]["clean"] and self.delta_suits):
            return None
        delta: float | None = (made_by["derived"] or made_by["settings"])["delta"]
        return delta

    @cached_property
    def cleaning(self) -> dict[str, Any] | None:
        """The settings that decide the cleaner's verdicts, if it is on."""
        settings = self.column("clean").made_by.get("settings", {})
        if not settings.get("clean"):
            return None
        return {
            "delta": self.delta,
            "recaptioning": settings["captioner"] != "none",
            "wrong_labels": settings["wrong_labels"],
            "editions": [self.column(n).made_by.get("edition", 0) for n in ("recaptions", "votes")],
        }

    @property
    def drops_duplicates(self) -> bool:
        return bool(self.column("score").made_by.get("settings", {}).get("duplicates") == "drop")

    @property
    def rules(self) -> dict[str, Any]:
        """While these are equal, a row that was accepted stays so, with the same caption."""
        return {"cleaning": self.cleaning, "excluding": self.column("matches").made_by}

    def extent(self, *columns: str) -> dict[str, Any]:
        """Equal at two commits if these columns are, and, under the same rules, all verdicts."""
        deciding = ("pictures", "fits", "matches", "refits", "votes")
        lengths = {name: self.column(name).rows for name in (*columns, *deciding)}
        ranges = self.lookup("sources")["ranges"].to_pylist() if self.missing_sources else []
        lost = [ranges[number] for number in self.missing_sources if ranges[number]]
        gone = self.column("retired").rows + self.column("blocked").made_by.get("rows", 0)
        return lengths | {"losses": [gone, zlib.crc32(repr(lost).encode())]}

    def column(self, name: str) -> Column:
        return self.manifest.columns.get(name, Column())

    def file(self, name: str) -> Any:
        """A table, an array or a JSON record, by the file's suffix."""
        if name not in self._mapped:
            path = self.root / name
            try:
                if path.suffix == ".json":
                    self._mapped[name] = json.loads(path.read_bytes())
                else:
                    self._mapped[name] = (map_array if path.suffix == ".npy" else map_table)(path)
            except (FileNotFoundError, ValueError) as error:
                raise TailwiseError(
                    f"{path} is missing or damaged. Restore it from a copy, or curate a new pool."
                ) from error
        return self._mapped[name]

    def table(self, name: str) -> pa.Table:
        if name not in self._mapped:
            parts = [self.file(part.file) for part in self.column(name).parts]
            self._mapped[name] = pa.concat_tables(parts or [SCHEMAS[name].empty_table()])
        return self._mapped[name]

    def array(self, name: str) -> StackedArray:
        if name == "pair_image" and self.column("fits").made_by.get("given"):
            name = "image"
        return StackedArray([self.file(part.file) for part in self.column(name).parts])

    def lookup(self, name: str) -> pa.Table:
        """One of the tables that the samples refer to by number: `sources` or `classes`."""
        file = self.column("samples").files.get(name)
        return self.file(file) if file else SCHEMAS[name].empty_table()
