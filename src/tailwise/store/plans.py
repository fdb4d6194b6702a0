"""Plan versions in a pool. Each is immutable, and pins the samples that it was made from."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.errors import TailwiseError, require
from tailwise.plans.epoch import Epoch, Strata
from tailwise.plans.plan import Plan
from tailwise.plans.settings import PlanSettings
from tailwise.store.files import write_array, write_json
from tailwise.store.manifest import Column, Manifest
from tailwise.store.snapshot import Snapshot

CLEANING = ("fits", "clean", "recaptions", "refits", "votes")


class SavedPlan(Plan):
    """A plan of a pool. `pinned` is the pool as the plan saw it.

    Its files are mapped at once, so it works on after they are deleted. Each epoch follows the
    withdrawals and the moves of sources that there have been by its start.
    """

    def __init__(self, pool: Snapshot, name: str) -> None:
        self._open(pool, name)

    def _open(self, pool: Snapshot, name: str) -> None:
        version, file = find_version(pool, name)
        record = pool.file(file)
        columns = {name: Column.from_json(column) for name, column in record["pins"].items()}
        pinned = pool.after(Manifest(columns=columns)).mapped()
        arrays = {name: pinned.file(file) for name, file in record["arrays"].items()}
        strata = Strata(**arrays | {name: arrays[name].copy() for name in ("sizes", "quotas")})
        super().__init__(strata, PlanSettings(**record["settings"]), pinned.rows)
        self.pinned, self.roots, self._seen = pinned, pool.roots, _traces(pool.manifest, version)
        self.version = version
        self.fingerprint = record["fingerprint"]
        self.facts: dict[str, Any] = record["facts"]

    def refresh(self) -> None:
        with suppress(TailwiseError, OSError):  # a running job outlasts its version and its pool
            manifest = Manifest.read(self.pinned.root)
            if _traces(manifest, self.version) != self._seen:
                pool = Snapshot(self.pinned.root, manifest)
                if (
                    pool.file(find_version(pool, self.version)[1])["fingerprint"]
                    == self.fingerprint
                ):
                    self._open(pool, self.version)

    def epoch(self, number: int) -> Epoch:
        self.refresh()
        return super().epoch(number)

    def rates(self) -> NDArray[np.float64]:
        self.refresh()
        return super().rates()

    @property
    def classes(self) -> list[str]:
        """The name of each label; its length is the number of outputs that a classifier needs."""
        known = self.pinned.lookup("classes").to_pydict()
        names = dict(zip(known["label"], known["name"], strict=True))
        return [names.get(label, str(label)) for label in range(max(names, default=-1) + 1)]

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.pinned.root, self.version)


def saved(plan: Plan, user: str) -> SavedPlan:
    if not isinstance(plan, SavedPlan):
        raise TailwiseError(
            f"{user} needs a plan from a pool: Pool(...).plan(name). For a plan made from "
            "arrays, use Sampler(plan) with your own dataset."
        )
    plan.refresh()
    return plan


def with_pictures(plan: Plan, user: str) -> SavedPlan:
    plan = saved(plan, user)
    require(
        not (count := plan.facts.get("without_picture")),
        f"{user} needs pictures, and {count or 0:,} samples of {plan.version} have only vectors. "
        "Use a Sampler with your own dataset, or export the plan as datacomp or parquet.",
    )
    return plan


def _traces(manifest: Manifest, version: str) -> tuple[str | None, ...]:
    """The files that change with a withdrawal or a move."""
    name, _, number = version.partition("@")
    sources = manifest.columns.get("samples", Column()).files.get("sources")
    return manifest.plans.get(name, {}).get(number), sources


def _reopen(root: Path, version: str) -> SavedPlan:
    return SavedPlan(Snapshot(root, Manifest.read(root)), version)


def find_version(pool: Snapshot, wanted: str) -> tuple[str, str]:
    name, _, number = wanted.partition("@")
    plans = pool.manifest.plans
    versions = plans.get(name, {})
    number = number or max(versions, key=int, default="")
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


def _pins(pool: Snapshot) -> dict[str, Any]:
    """The columns that captions and labels are derived from, without the vote's index."""
    pins = {"samples": pool.column("samples")}
    if pool.cleaning:
        pins |= {name: replace(pool.column(name), files={}) for name in CLEANING}
    return {name: asdict(column) for name, column in pins.items()}


def pinned_files(pool: Snapshot) -> set[str]:
    files: set[str] = set()
    for versions in pool.manifest.plans.values():
        for file in versions.values():
            record = pool.file(file)
            files |= {file, *record["arrays"].values()}
            for column in record["pins"].values():
                files |= Column.from_json(column).all_files
    return files
