"""Balance the clusters, as far as the pool is lopsided. docs/experiments.md has the evidence."""

import numpy as np
import pyarrow.compute as pc

from tailwise.columns.gains import gain
from tailwise.columns.view import View, scan
from tailwise.methods.method import Candidates, Groups, Method
from tailwise.methods.settings import PlanOptions
from tailwise.plans.grouping import sizes_of
from tailwise.plans.plan import Plan
from tailwise.plans.quotas import Ints
from tailwise.plans.settings import ALPHA, PlanSettings
from tailwise.plans.traits import Scored, Traits
from tailwise.steps.gain import has_valid_gains
from tailwise.store.snapshot import Snapshot
from tailwise.vectors.settings import ClusterSettings

# How uneven the linked clusters of a balanced pool are, by their number, as far as was measured.
EVEN_POOLS = np.log([80, 800]), [0.0, 0.84]
MILD, LOPSIDED = 0.17, 0.3
SMALL, LARGE = 10**5, 10**6  # only small pools were seen to lose by balancing


class Preset(Method):
    groups, reads, balances = "cluster", ("gain",), True

    def plan(self, candidates: Candidates, options: PlanOptions) -> Plan:
        pool, clusters, _ = candidates
        are_merged = pool.settings("cluster", ClusterSettings).merge != "auto"
        sizes = sizes_of(clusters, max(int(clusters.max()), 0) + 1)
        settings = settings_for(sizes, options, are_merged=are_merged)
        return Plan.from_strata(clusters, settings, self.traits(pool, clusters))

    def traits(self, pool: Snapshot, groups: Groups) -> Traits | None:
        def scored(view: View) -> Scored:
            own, near = groups[view.rows], view.field("gains", "neighbours", view.arrival)
            starts = own[np.asarray(pc.list_parent_indices(near))]
            ends = groups[np.asarray(pc.list_flatten(near))]
            return Scored(own, gain(view, "image", raw=False), starts, ends)

        if not has_valid_gains(pool):
            return None
        return Traits.of(map(scored, scan(pool)), int(groups.max()) + 1)


def settings_for(sizes: Ints, options: PlanOptions, *, are_merged: bool = False) -> PlanSettings:
    """For clusters of these sizes. Those of merged ones say little about the pool's balance."""
    total = options.wanted_length(drawable := int(sizes.sum()))
    alpha = min(
        np.interp(lopsidedness(sizes), [MILD, LOPSIDED], [1, ALPHA]),
        np.interp(drawable, [SMALL, LARGE], [1, ALPHA]),
    )
    # Small clusters are often outliers of large concepts, and repeating those costs more than the
    # tail gains. Twice the mean rate still leaves room to balance.
    max_repeat = -(-(2 * total - 1) // drawable)
    return options.resolved(ALPHA if are_merged else round(float(alpha), 1), max_repeat)


def lopsidedness(sizes: Ints) -> float:
    """Σ p·ln(p·k) over k clusters' shares p, less what a balanced pool's clusters would show."""
    shares = sizes[sizes > 0] / sizes.sum()
    return float(
        shares @ np.log(shares * len(shares)) - np.interp(np.log(len(shares)), *EVEN_POOLS)
    )
