"""The one file of a pool that changes: its columns' parts, what made them, and its plans."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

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
    """Values for the first `rows` rows, and the files that go with them, such as an index."""

    parts: tuple[Part, ...] = ()
    files: dict[str, str] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def all_files(self) -> set[str]:
        return {*self.files.values(), *(part.file for part in self.parts)}


class Version(NamedTuple):
    """A column at one moment.

    Its `generation` changes when its values are replaced. Its `extent` changes whenever it gets
    more of them: at its end, or in rows that had none.
    """

    generation: int
    extent: int


@dataclass(frozen=True, kw_only=True)
class StepRecord:
    """What a step last ran with. `settings` and `state` are the fields of its own dataclasses."""

    settings: dict[str, Any] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Version] = field(default_factory=dict)
    writes: tuple[str, ...] = ()
    finished: bool = False


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """`plans` lists, for each name, the file of each version.

    `asked` holds the options of a stopped run that no step has recorded yet.
    `deleted` is the highest deleted version of each name, so that no number is used twice.
    `id` tells the pool from a later one in the same folder. A pool of format 1 has none, and the
    names of its files lack their `checksums`.
    """

    id: str | None = None
    checksums: dict[str, str] = field(default_factory=dict)
    columns: dict[str, Column] = field(default_factory=dict)
    generations: dict[str, int] = field(default_factory=dict)
    steps: dict[str, StepRecord] = field(default_factory=dict)
    plans: dict[str, dict[str, str]] = field(default_factory=dict)
    asked: dict[str, Any] = field(default_factory=dict)
    deleted: dict[str, int] = field(default_factory=dict)

    @property
    def column_files(self) -> set[str]:
        return {name for column in self.columns.values() for name in column.all_files}

    @staticmethod
    def from_json(record: dict[str, Any]) -> "Manifest":
        columns = {
            name: Column(parts=tuple(Part(**part) for part in own["parts"]), files=own["files"])
            for name, own in record["columns"].items()
        }
        steps = {}
        for name, own in record["steps"].items():
            typed = {"inputs": versions_from_json(own["inputs"]), "writes": tuple(own["writes"])}
            steps[name] = StepRecord(**own | typed)
        return replace(Manifest(**record), columns=columns, steps=steps)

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
            if version == 1:
                from tailwise import format_1

                return format_1.manifest(root, record)
            if version == FORMAT and sealed and record.pop("checksum"):
                return Manifest.from_json(record)
            is_newer = version > FORMAT
        except DamagedFile:
            raise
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


def versions_from_json(record: dict[str, list[int]]) -> dict[str, Version]:
    return {name: Version(*numbers) for name, numbers in record.items()}
