"""DynamiCS's share for each cluster, divided among its rows by their gains."""

import numpy as np
from numpy.typing import NDArray

from tailwise.methods.method import Candidates, GainMethod
from tailwise.methods.settings import PlanOptions
from tailwise.plans.levels import CLUSTER_LEVELS
from tailwise.plans.plan import Plan
from tailwise.plans.quotas import Ints


class Preset(GainMethod):
    groups, balances, has_repeat_cap = "cluster", True, True

    def plan(self, candidates: Candidates, options: PlanOptions) -> Plan:
        return Plan.by_cluster_and_gain(candidates.groups, candidates.weights, options.resolved())

    def shares_by_group(self, plan: Plan) -> tuple[Ints, NDArray[np.float64]]:
        by_cluster = (-1, CLUSTER_LEVELS)
        return plan.sizes.reshape(by_cluster).sum(1), plan.quotas.reshape(by_cluster).sum(1)
