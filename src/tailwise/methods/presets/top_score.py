"""The samples whose captions fit their pictures best."""

from tailwise.columns.stored import floats
from tailwise.columns.view import View
from tailwise.methods.method import Candidates, SelectionMethod, Weights, row_count
from tailwise.methods.settings import PlanOptions
from tailwise.plans import selections
from tailwise.plans.plan import Plan


class Preset(SelectionMethod):
    reads = ("score",)

    def weights(self, view: View, options: PlanOptions) -> Weights:
        return floats(view.score)

    def plan(self, candidates: Candidates, options: PlanOptions) -> Plan:
        settings = self.settings(candidates.groups, options)
        total = settings.epoch_length(row_count(candidates.groups))
        return Plan.of(*selections.top_score(candidates.weights, total), settings)

    def lacking(self, options: PlanOptions) -> str:
        return "no score; it takes a caption, and --clean or --pair-encoder"
