"""The records of plan versions. Each is immutable, and pins the samples that it was made from."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from tailwise.errors import require
from tailwise.plans.plan import Plan
from tailwise.store.checksums import DamagedFile
from tailwise.store.files import PARTS, write_array, write_json
from tailwise.store.manifest import Column, Manifest
from tailwise.store.snapshot import Snapshot

FOLLOWING = "+"  # "default@3+" is version 3 without the samples that the pool has dropped since
SAMPLES = ("samples", "picture_checksums")
CLEANING = ("fits", "clean", "recaptions", "refits", "votes")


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


def write_version(pool: Snapshot, name: str, plan: Plan, facts: dict[str, Any]) -> dict[str, str]:
    """Write the plan's files, and return the versions of `name` to commit."""
    arrays = {
        field: write_array(pool.root, f"plan-{field}", array)
        for field, array in vars(plan.strata).items()
    }
    record = {
        "settings": asdict(plan.settings),
        "fingerprint": plan.fingerprint,
        "facts": facts,
        "arrays": arrays,
        "pins": _pins(pool),
    }
    versions = pool.manifest.plans.get(name, {})
    number = max([pool.manifest.deleted.get(name, 0), *map(int, versions)]) + 1
    return versions | {str(number): write_json(pool.root, f"plan-{name}", record)}


def without_versions(manifest: Manifest, versions: list[str]) -> dict[str, Any]:
    """The manifest's fields to commit, for these versions to be deleted."""
    plans = {name: dict(numbers) for name, numbers in manifest.plans.items()}
    deleted = dict(manifest.deleted)
    for version in versions:
        name, _, number = version.partition("@")
        del plans[name][number]
        deleted[name] = max(deleted.get(name, 0), int(number))
    return {"plans": {name: left for name, left in plans.items() if left}, "deleted": deleted}


def _pins(pool: Snapshot) -> dict[str, Any]:
    """The columns that pictures, captions and labels are read from, without the vote's index."""
    pins = {name: pool.column(name) for name in SAMPLES}
    if pool.cleaning:
        pins |= {name: replace(pool.column(name), files={}) for name in CLEANING}
    return {name: asdict(column) for name, column in pins.items()}


def files_of(record: dict[str, Any]) -> set[str]:
    """The files that a version's record names."""
    pins = map(Column.from_json, record["pins"].values())
    return set(record["arrays"].values()).union(*(column.all_files for column in pins))


def pinned_files(pool: Snapshot) -> set[str]:
    """A damaged record keeps every file that it might name, so that restoring it is enough."""
    files: set[str] = set()
    for _, file in all_versions(pool.manifest):
        try:
            files |= {file, *files_of(pool.file(file))}
        except DamagedFile:
            for label in "plan", "sources", "classes", "held_out", *SAMPLES, *CLEANING:
                files |= {f"{PARTS}/{path.name}" for path in pool.root.glob(f"{PARTS}/{label}-*")}
    return files
