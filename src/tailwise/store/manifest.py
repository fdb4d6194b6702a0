"""The one file of a pool that changes: which parts make up each column, and which plans exist."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tailwise.errors import TailwiseError, require
from tailwise.store.checksums import DamagedFile, checksum
from tailwise.store.files import replace_file

FORMAT = 2
MANIFEST = "manifest.json"
SEALED = re.compile(rb'{"checksum": "(\w{16})", (.*)', re.DOTALL)  # the checksum is of the rest


@dataclass(frozen=True)
class Part:
    file: str
    rows: int


@dataclass(frozen=True, kw_only=True)
class Column:
    """Values for the first `rows` rows, what made them, and the files that go with them."""

    made_by: dict[str, Any] = field(default_factory=dict)
    parts: tuple[Part, ...] = ()
    files: dict[str, str] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def all_files(self) -> set[str]:
        return {*self.files.values(), *(part.file for part in self.parts)}

    def emptied(self) -> "Column":
        """With nothing but its settings."""
        return Column(made_by={n: value for n, value in self.made_by.items() if n == "settings"})

    @staticmethod
    def from_json(record: dict[str, Any]) -> "Column":
        parts = tuple(Part(**part) for part in record["parts"])
        return Column(made_by=record["made_by"], parts=parts, files=record["files"])


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """`plans` lists, for each name, the file of each version.

    `asked` holds the options of a `curate` that has yet to reach the stages that record them.
    `deleted` is the highest deleted version of each name, so that no number is used twice.
    `id` tells the pool from a later one in the same folder. A pool of format 1 has none, and the
    names of its files lack their `checksums`.
    """

    id: str | None = None
    checksums: dict[str, str] = field(default_factory=dict)
    columns: dict[str, Column] = field(default_factory=dict)
    plans: dict[str, dict[str, str]] = field(default_factory=dict)
    asked: dict[str, Any] = field(default_factory=dict)
    deleted: dict[str, int] = field(default_factory=dict)

    @property
    def column_files(self) -> set[str]:
        return {name for column in self.columns.values() for name in column.all_files}

    @staticmethod
    def read(root: Path) -> "Manifest":
        path = root / MANIFEST
        require(
            path.is_file(),
            f"There is no pool at {root}. Make one with `tailwise curate SOURCE`, or name another.",
        )
        sealed = SEALED.fullmatch(content := path.read_bytes())
        if sealed and checksum(sealed[2]).encode() != sealed[1]:
            raise DamagedFile(path)
        try:
            record = json.loads(content)
            version = record.pop("tailwise_format")
            if version == 1 or (version == FORMAT and sealed and record.pop("checksum")):
                columns = {name: Column.from_json(c) for name, c in record["columns"].items()}
                return Manifest(**record | {"columns": columns})
            is_newer = version > FORMAT
        except (ValueError, KeyError, TypeError, AttributeError):
            is_newer = False
        if not is_newer:
            raise DamagedFile(path, "damaged, or is not a pool's manifest")
        raise TailwiseError(
            f"{root} has format {version}, and this tailwise reads up to {FORMAT}. Upgrade it."
        )

    def write(self, root: Path) -> None:
        record = {"tailwise_format": FORMAT, **vars(self)}
        rest = json.dumps(record, default=vars).encode().removeprefix(b"{")
        replace_file(root / MANIFEST, b'{"checksum": "%b", %b' % (checksum(rest).encode(), rest))
