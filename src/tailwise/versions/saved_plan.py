"""A plan version as training sees it: without what the pool has withdrawn or dropped since."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.columns import inputs
from tailwise.columns.rules import withdrawal_count
from tailwise.errors import TailwiseError, counted, notice, require
from tailwise.mapped import blocks
from tailwise.plans.epoch import Epoch, Strata
from tailwise.plans.plan import Plan
from tailwise.plans.quotas import Ints
from tailwise.plans.settings import PlanSettings
from tailwise.store.checksums import CHECKED_AT_ONCE_BYTES, DamagedFile
from tailwise.store.manifest import Manifest
from tailwise.store.plan_records import FOLLOWING, PlanRecord, find_version
from tailwise.store.snapshot import Snapshot
from tailwise.store.watch import Watch
from tailwise.versions.facts import Facts
from tailwise.versions.withheld import NO_ROWS, Drops, dropped_among, verdicts_key, withdrawn_rows


class DamagedPlan(TailwiseError):
    """A file of one plan version is damaged. The rest of the pool works."""

    @staticmethod
    def of(version: str, damage: DamagedFile) -> "DamagedPlan":
        return DamagedPlan(
            f"The plan {version} cannot be used: {damage.path} is {damage.fault}. Restore that "
            f"file, or delete the version with `tailwise prune {version}`."
        )


class SavedPlan(Plan):
    """A plan of a pool. `pinned` is the pool as the plan saw it.

    Its files are mapped at once, so it works on after they are deleted. It always follows the
    pool's withdrawals and the moves of its sources. With `follows_drops`, each epoch also leaves
    out what the pool has dropped by its start.
    """

    def __init__(self, pool: Snapshot, name: str, *, follows_drops: bool = False) -> None:
        self._stored_version, file = find_version(pool, name)
        try:
            record = PlanRecord.read(pool, file)
            arrays = {name: pool.file(file) for name, file in record.arrays.items()}
        except DamagedFile as damage:
            raise DamagedPlan.of(self._stored_version, damage) from damage
        self.pinned = pool.after(replace(record.pins, checksums=pool.manifest.checksums))
        self.pinned.map_all()
        strata = Strata(**arrays | {name: arrays[name].copy() for name in ("sizes", "quotas")})
        super().__init__(strata, PlanSettings(**record.settings), self.pinned.rows)
        self.version, self.fingerprint = self._stored_version, record.fingerprint
        members = record.arrays["members"]
        if not pool.checksum_of(members) and strata.members.nbytes <= CHECKED_AT_ONCE_BYTES:
            self.check_fingerprint()
        self.asked, self.inputs, self.facts = record.asked, record.inputs, Facts(**record.facts)
        self.follows_drops, self._watch = follows_drops, Watch(pool)
        self._withdrawn, self._withdrawals_seen = strata.gone, withdrawal_count(pool)
        self._drops, self._verdicts_seen = Drops(), self.facts.verdicts

    @property
    def pool(self) -> Snapshot:
        """The newest commit that this plan has seen."""
        return self._watch.pool

    @property
    def roots(self) -> list[str]:
        return self.pool.roots

    @property
    def name_to_reopen(self) -> str:
        """The name under which `open_plan` gives this very plan."""
        return self._stored_version + FOLLOWING if self.follows_drops else self._stored_version

    def is_current(self, pool: Snapshot) -> bool:
        """Whether all that it was made from is still as it was."""
        return not inputs.changed(pool, self.inputs)

    def has_same_samples(self, pool: Snapshot) -> bool:
        """Whether no sample has come or gone since, whatever became of clusters and gains."""
        return inputs.changed(pool, self.inputs).isdisjoint(inputs.KEPT)

    def follow_withdrawals(self) -> None:
        """Also look for the pool and its sources where they now are. It is quick to repeat."""
        if withdrawal_count(pool := self._watch.update()) != self._withdrawals_seen:
            self._withdrawn = self._places_of(withdrawn_rows(pool))
            self._withdrawals_seen = withdrawal_count(pool)
            self._withhold()
        self.check_files()

    def refresh(self) -> None:
        self.follow_withdrawals()
        if self.follows_drops:
            self._find_drops()

    def check_files(self, *, wait: bool = False) -> None:
        if wait:
            self.pinned.checker.finish()
        self.pinned.checker.raise_if_damaged()

    def check_fingerprint(self) -> None:
        """Format 1 has no checksums, so this is its only check."""
        if Plan(self.strata, self.settings, self.pool_rows).fingerprint != self.fingerprint:
            raise DamagedPlan(
                f"The plan {self.version} is damaged. Restore the pool, or delete the version with "
                f"`tailwise prune {self.version}`."
            )

    def _find_drops(self) -> Drops:
        if (key := verdicts_key(self.pool, self.pool_rows)) != self._verdicts_seen:
            drops = dropped_among(self.pool, self.member_mask(with_gone=True))
            if drops.unmatched:  # the matches are being computed again, so the old ones stand
                drops = drops._replace(rows=np.union1d(drops.rows, self._drops.rows))
            self._drops, self._verdicts_seen = drops, key
            self._withhold()
        return self._drops

    def _withhold(self) -> None:
        dropped = self._drops.rows if self.follows_drops else NO_ROWS
        gone = np.union1d(self._withdrawn, self._places_of(dropped))
        self.strata = replace(self.strata, gone=gone)
        self.version = self.name_to_reopen if len(dropped) else self._stored_version

    def _places_of(self, rows: Ints) -> Ints:
        """The places in `members` of those of the rows that are members."""
        members, places = self.strata.members, [NO_ROWS]
        for span in blocks(len(members) if len(rows) else 0):
            places.append(span.start + np.flatnonzero(np.isin(members[span], rows)))
        return np.concatenate(places)

    def epoch(self, number: int) -> Epoch:
        self.refresh()
        return super().epoch(number)

    def rates(self) -> NDArray[np.float64]:
        self.refresh()
        return super().rates()

    def members(self) -> NDArray[np.integer]:
        self.refresh()
        return super().members()

    @property
    def classes(self) -> list[str]:
        """The name of each label; its length is the number of outputs that a classifier needs."""
        known = self.pinned.lookup("classes").to_pydict()
        names = dict(zip(known["label"], known["name"], strict=True))
        return [names.get(label, str(label)) for label in range(max(names, default=-1) + 1)]

    def __reduce__(self) -> tuple[Any, ...]:
        drops = self.follows_drops, self._drops, self._verdicts_seen
        return _reopen, (self._watch.update().root, self._stored_version, *drops)


def _reopen(root: Path, version: str, follows: bool, drops: Drops, seen: int | None) -> SavedPlan:
    """For a worker, which need not repeat its parent's search for drops, or its checks."""
    pool = Snapshot(root, Manifest.read(root), checked=False)
    plan = SavedPlan(pool, version, follows_drops=follows)
    plan._drops, plan._verdicts_seen = drops, seen
    plan._withhold()
    return plan


def open_plan(pool: Snapshot, name: str) -> SavedPlan:
    """A plan to train from. Only a version that is named by its number keeps dropped samples."""
    plan = SavedPlan(pool, name, follows_drops="@" not in name or name.endswith(FOLLOWING))
    drops, version = plan._find_drops(), plan._stored_version
    if drops.unmatched:
        unmatched = (
            f"In {version}, {counted(drops.unmatched, 'samples have')} not been compared with the "
            "evaluation sets yet. `tailwise curate` finishes that."
        )
        require(not plan.follows_drops, f"{unmatched} To train without it, name {version} itself.")
        notice(unmatched)
    elif len(drops.rows) and not plan.follows_drops:
        notice(
            f"{version} keeps its epochs, and so {counted(len(drops.rows), 'samples')} that the "
            f"pool has dropped since (mostly: {drops.reason}). The same version without those is "
            f"named {version}{FOLLOWING}."
        )
    return plan


def newest_plans(
    pool: Snapshot, *, follows_drops: bool = False
) -> tuple[dict[str, SavedPlan], list[str]]:
    """The newest version of each name, and what is wrong with those that are damaged."""
    plans, problems = {}, []
    for name in pool.manifest.plans:
        try:
            plans[name] = SavedPlan(pool, name, follows_drops=follows_drops)
        except DamagedPlan as error:
            problems.append(str(error))
    return plans, problems


def saved(plan: Plan, user: str) -> SavedPlan:
    """The plan, up to date, and with the files that its samples are read from checked."""
    if not isinstance(plan, SavedPlan):
        raise TailwiseError(
            f"{user} needs a plan from a pool: Pool(...).plan(name). For a plan made from "
            "arrays, use Sampler(plan) with your own dataset."
        )
    for file in plan.pinned.manifest.column_files:
        plan.pinned.file(file)
    plan.refresh()
    return plan


def with_pictures(plan: Plan, user: str) -> SavedPlan:
    plan = saved(plan, user)
    require(
        not (count := plan.facts.without_picture),
        f"{user} needs pictures, and {count:,} samples of {plan.version} have only vectors. "
        "Use a Sampler with your own dataset, or export the plan as datacomp or parquet.",
    )
    return plan
