"""The records of plan versions. Each is immutable, and pins the samples that it was made from."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tailwise.errors import require
from tailwise.store.files import write_json
from tailwise.store.manifest import Manifest, Version, versions_from_json
from tailwise.store.snapshot import Snapshot

FOLLOWING = "+"  # "default@3+" is version 3 without the samples that the pool has dropped since


@dataclass(frozen=True, kw_only=True)
class PlanRecord:
    """`asked` are the options that it was made with, and `settings` what its method made of them.

    `pins` is the part of the pool that its pictures, captions and labels are read from. `inputs`
    are the columns that it was made from, as they were then.
    """

    asked: dict[str, Any]
    settings: dict[str, Any]
    fingerprint: str
    arrays: dict[str, str]
    pins: Manifest
    inputs: dict[str, Version]
    facts: dict[str, Any]

    @staticmethod
    def read(pool: Snapshot, file: str) -> "PlanRecord":
        record = pool.file(file)
        if "inputs" not in record:
            from tailwise import format_1

            return format_1.plan_record(pool, file)
        pins, inputs = Manifest.from_json(record["pins"]), versions_from_json(record["inputs"])
        return PlanRecord(**record | {"pins": pins, "inputs": inputs})

    def write(self, root: Path, name: str) -> str:
        return write_json(root, f"plan-{name}", asdict(self))

    @property
    def files(self) -> set[str]:
        return {*self.arrays.values(), *self.pins.column_files}


def all_versions(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Each version, such as "default@3", with the file of its record."""
    for name, versions in manifest.plans.items():
        for number, file in versions.items():
            yield f"{name}@{number}", file


def find_version(pool: Snapshot, wanted: str) -> tuple[str, str]:
    name, _, number = wanted.partition("@")
    plans = pool.manifest.plans
    versions = plans.get(name, {})
    number = number.removesuffix(FOLLOWING) or max(versions, key=int, default="")
    known = ", ".join(f"{name}@{max(numbers, key=int)}" for name, numbers in plans.items())
    require(
        number in versions,
        f"{pool.root} has no plan {wanted!r}. "
        + (f"Its newest are: {known}." if known else "Make one with `tailwise plan`."),
    )
    return f"{name}@{number}", versions[number]


def with_version(manifest: Manifest, name: str, file: str) -> dict[str, dict[str, str]]:
    """The manifest's plans, with this record as the next version of `name`."""
    versions = manifest.plans.get(name, {})
    number = max([manifest.deleted.get(name, 0), *map(int, versions)]) + 1
    return manifest.plans | {name: versions | {str(number): file}}


def without_versions(manifest: Manifest, versions: list[str]) -> dict[str, Any]:
    """The manifest's fields to commit, for these versions to be deleted."""
    plans = {name: dict(numbers) for name, numbers in manifest.plans.items()}
    deleted = dict(manifest.deleted)
    for version in versions:
        name, _, number = version.partition("@")
        del plans[name][number]
        deleted[name] = max(deleted.get(name, 0), int(number))
    return {"plans": {name: left for name, left in plans.items() if left}, "deleted": deleted}


def pinned_files(pool: Snapshot) -> set[str]:
    records = [file for _, file in all_versions(pool.manifest)]
    return set(records).union(*(PlanRecord.read(pool, file).files for file in records))
