"""InfoGrowth's two phases: even epochs favour high gains, and odd epochs low ones."""

from tailwise.methods.method import Candidates, GainMethod
from tailwise.methods.settings import PlanOptions
from tailwise.plans import levels
from tailwise.plans.plan import Plan


class Preset(GainMethod):
    def plan(self, candidates: Candidates, options: PlanOptions) -> Plan:
        settings = options.resolved()
        return Plan.of(*levels.two_phase(candidates.weights, settings), settings)
