"""Up to the same number of samples from each cluster, as MetaCLIP takes from each concept."""

from tailwise.methods.method import Candidates, Method, without_repeats
from tailwise.methods.settings import PlanOptions
from tailwise.plans.plan import Plan


class Preset(Method):
    groups = "cluster"

    def plan(self, candidates: Candidates, options: PlanOptions) -> Plan:
        return Plan.from_strata(candidates.groups, without_repeats(candidates.groups, options))
