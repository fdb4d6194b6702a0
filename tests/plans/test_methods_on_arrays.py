from pathlib import Path

import numpy as np
import pytest

from tailwise import TailwiseError
from tailwise.methods.method import Candidates
from tailwise.methods.settings import PlanOptions
from tailwise.methods.table import method_named
from tailwise.plans import selections
from tailwise.plans.plan import Plan
from tailwise.plans.settings import PlanSettings
from tailwise.store.manifest import Manifest
from tailwise.store.snapshot import Snapshot

LOPSIDED = [900, 60, 20, 10, 10]


def plan(sizes, method, **options):
    strata = np.repeat(np.arange(len(sizes)), sizes)
    empty_pool = Snapshot(Path(), Manifest())
    candidates = Candidates(empty_pool, strata.astype(np.int32), np.empty(0))
    return method_named(method).plan(candidates, PlanOptions(method=method, **options))


def test_concepts_balance_a_lopsided_pool_and_leave_an_even_one_alone():
    assert plan(LOPSIDED, "concepts").settings.alpha == 0.2
    assert plan([1800, 200], "concepts").settings.alpha == 0.2
    assert plan([110, 100, 90], "concepts").rates() == pytest.approx(0.5, abs=1e-4)
    assert plan([110, 100, 90], "concepts", alpha=0.2).settings.alpha == 0.2


def test_a_large_pool_gets_the_papers_alpha_however_even_it_is():
    assert plan([200_000, 200_000, 150_000], "concepts").settings.alpha == 0.6
    assert plan([400_000] * 3, "concepts").settings.alpha == 0.2


@pytest.mark.parametrize(("fraction", "cap"), [(0.1, 1), (0.5, 1), (0.75, 2), (1, 2), (5, 10)])
def test_concepts_repeat_no_more_than_twice_the_mean_rate_needs(fraction, cap):
    assert plan([*LOPSIDED, 3], "concepts", fraction=fraction).rates().max() == cap


def test_cap_cuts_every_cluster_at_one_size():
    assert plan(LOPSIDED, "cap", samples=120).quotas.tolist() == [40, 40, 20, 10, 10]
    with pytest.raises(TailwiseError, match="cap takes none twice"):
        plan(LOPSIDED, "cap", fraction=1.5)


def test_top_score_takes_the_highest_and_no_row_without_a_score():
    chosen = selections.top_score(np.array([0.2, np.nan, 0.9, -0.4, 0.3]), 2)
    made = Plan.of(*chosen, PlanSettings(method="top-score"))
    assert [sorted(made.epoch(e)) for e in range(3)] == [[2, 4]] * 3
    assert sorted(made.members()) == [0, 2, 3, 4]


def test_density_keeps_the_least_typical_and_more_of_loose_and_isolated_clusters():
    clusters, random = np.repeat([0, 1, 2, 3], [300, 300, 300, 5]), np.random.default_rng(0)
    distances = np.array([0.1, 0.3, 0.3, 0.5])[clusters] + random.uniform(-0.01, 0.01, 905)
    clusters[7] = -1
    gaps = np.array([0.5, 0.5, 0.8, 0.9])
    kept = selections.density(clusters, distances, gaps, 200).strata == 0
    wanted = np.exp(gaps * [0.1, 0.3, 0.3, 0.5] / 0.1)
    wanted *= 200 / wanted.sum()
    spare = (wanted[3] - 5) / 3
    assert np.bincount(clusters[kept]) == pytest.approx([*wanted[:3] + spare, 5], abs=1)
    assert (kept.sum(), kept[7]) == (200, False)
    assert distances[300:600][kept[300:600]].min() > distances[300:600][~kept[300:600]].max()
