"""What a method is. Plans, summaries, reports and trials ask it, and never test its name."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailwise.columns.gains import gain
from tailwise.columns.view import View
from tailwise.errors import require
from tailwise.mapped import blocks
from tailwise.methods.settings import PlanOptions
from tailwise.plans.plan import Plan
from tailwise.plans.quotas import Ints
from tailwise.plans.settings import PlanSettings
from tailwise.plans.traits import Traits
from tailwise.store.snapshot import Snapshot

GROUP_NOUNS = {"cluster": ("cluster", "clusters"), "label": ("class", "classes")}

Groups = NDArray[np.int32]
Weights = NDArray[np.float32]


class Candidates(NamedTuple):
    """Each row's group, or -1 if it may not be drawn; and its weight, if the method has any."""

    pool: Snapshot
    groups: Groups
    weights: Weights


class Method:
    """By default, the groups share an epoch by their sizes, and a group's rows count alike."""

    groups: str | None = None  # the column that it groups rows by: "cluster" or "label"
    reads: tuple[str, ...] = ()  # any other columns of the table that it uses
    needs_gains = False
    balances = False  # whether α sets the groups' shares
    has_repeat_cap = True
    merge: float | None = None  # how a new pool's clusters are made, where it prescribes that

    def __init__(self, name: str) -> None:
        self.name = name

    def chosen_for(self, pool: Snapshot) -> "Method":
        return self

    def weights(self, view: View, options: PlanOptions) -> Weights | None:
        """For each row, with NaN to leave it out."""
        return None

    def traits(self, pool: Snapshot, groups: Groups) -> Traits | None:
        """What counts in a group's share besides its size."""
        return None

    def plan(self, candidates: Candidates, options: PlanOptions) -> Plan:
        return Plan.from_strata(candidates.groups, options.resolved())

    def lacking(self, options: PlanOptions) -> str:
        """What the rows that it leaves out have, for a note."""
        return "no cluster or no gain yet; `tailwise curate` gives them one"

    def details(self, settings: PlanSettings) -> list[str]:
        """The settings that matter to it, for the plan's heading."""
        return [f"alpha {settings.alpha:g}"] if self.balances else []

    def shares_by_group(self, plan: Plan) -> tuple[Ints, NDArray[np.float64]] | None:
        """Each group's size and draws, if the plan's members are sorted by group."""
        return plan.sizes, plan.quotas

    def summary(self, plan: Plan) -> dict[str, Any]:
        """The figures to show, where it has no shares by group."""
        return {}


class GainMethod(Method):
    """Draws each row by its gain."""

    reads, needs_gains, has_repeat_cap = ("gain",), True, False

    def weights(self, view: View, options: PlanOptions) -> Weights:
        return gain(view, options.gain, raw=options.raw_gain)

    def lacking(self, options: PlanOptions) -> str:
        return {
            "text": "no text gain; it takes a caption, and --clean or --pair-encoder",
            "entropy": "no entropy gain; it takes a label",
        }.get(options.gain, super().lacking(options))

    def details(self, settings: PlanSettings) -> list[str]:
        kind = "gain" if settings.gain == "all" else f"{settings.gain} gain"
        return [*super().details(settings), f"{'raw' if settings.raw_gain else 'corrected'} {kind}"]

    def shares_by_group(self, plan: Plan) -> tuple[Ints, NDArray[np.float64]] | None:
        return None

    def summary(self, plan: Plan) -> dict[str, Any]:
        """For each phase, each quarter's share of an epoch, from the highest gain down."""
        ends, edges = np.append(0, np.cumsum(plan.sizes)), np.linspace(0, plan.sizes.sum(), 5)
        drawn = (np.append(0, np.cumsum(quotas)) / quotas.sum() for quotas in plan.strata.phases)
        return {"quarters": [np.diff(np.interp(edges, ends, shares)).tolist() for shares in drawn]}


class SelectionMethod(Method):
    """Chooses an epoch's samples once, and draws them all in every epoch."""

    def settings(self, groups: Groups, options: PlanOptions) -> PlanSettings:
        return replace(without_repeats(groups, options), draw="static")

    def shares_by_group(self, plan: Plan) -> None:
        return None


def without_repeats(groups: Groups, options: PlanOptions) -> PlanSettings:
    """For a method that ignores α and takes no sample twice."""
    total = options.wanted_length(drawable := row_count(groups))
    require(
        total <= drawable,
        f"An epoch of {total:,} samples cannot be drawn from {drawable:,}, since {options.method} "
        "takes none twice. Ask for fewer samples.",
    )
    return replace(options.resolved(), alpha=0, max_repeat=1)


def row_count(groups: Groups) -> int:
    """Of the rows that the plan may draw."""
    return sum(int(np.count_nonzero(groups[span] >= 0)) for span in blocks(len(groups)))
