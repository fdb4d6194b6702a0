"""DynamiCS as published: each cluster's share follows its size to the power α."""

from tailwise.errors import notice
from tailwise.methods.method import Candidates, Method
from tailwise.methods.settings import PlanOptions
from tailwise.plans.plan import Plan
from tailwise.vectors.settings import PUBLISHED_MERGE, ClusterSettings


class Preset(Method):
    groups, balances, merge = "cluster", True, PUBLISHED_MERGE

    def plan(self, candidates: Candidates, options: PlanOptions) -> Plan:
        if candidates.pool.settings("cluster", ClusterSettings).merge == "auto":
            notice(
                "This pool's clusters are linked, not merged as in the paper. For the paper's, run "
                f"`tailwise curate --method dynamics --merge {PUBLISHED_MERGE}`."
            )
        return super().plan(candidates, options)
