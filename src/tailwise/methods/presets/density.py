"""Density-based pruning (DBP): each cluster's least typical samples."""

from tailwise.methods.method import Candidates, SelectionMethod, row_count
from tailwise.methods.settings import PlanOptions
from tailwise.plans import selections
from tailwise.plans.plan import Plan


class Preset(SelectionMethod):
    groups = "cluster"

    def plan(self, candidates: Candidates, options: PlanOptions) -> Plan:
        from tailwise.steps.cluster_fit import as_fitted  # torch takes over a second
        from tailwise.vectors.spread import spread

        clusters, settings = candidates.groups, self.settings(candidates.groups, options)
        vectors, centroids = as_fitted(candidates.pool)
        distances, gaps = spread(vectors, clusters, centroids)
        total = settings.epoch_length(row_count(clusters))
        return Plan.of(*selections.density(clusters, distances, gaps, total), settings)
