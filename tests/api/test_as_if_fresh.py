"""After any growth, changed settings and rebuilds, a pool equals one that is made at once.

The docs promise that for all but a derived δ, the votes on labels, and clusters that have grown.
"""

import json
import os
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from colours import colour, train_clip, write_patches
from hypothesis import given, settings
from hypothesis import strategies as st

import tailwise

pytestmark = pytest.mark.filterwarnings("ignore::tailwise.TailwiseWarning")

SHARD = 12
FIXED = {"captioner": "none", "wrong_labels": "keep"}
# Each setting starts with its first value, and a change gives it the next.
CHOICES = {
    "caption_field": ["caption", "other"],
    "label_field": ["label", "other"],
    "encoder": [],  # models and files are made by the test
    "clean": [False, True],
    "delta": [0.5, -1],
    "pair_encoder": [],
    "exclude": [],
    "neighbours": [4, 2],
    "duplicates": ["keep", "drop"],
    "duplicate_cosine": [0.9999, 0.995],
    "clusters": [5, 3],
    "text_weight": [0, 0.5],
    "method": ["concepts", "combined", "top-score", "classes"],
    "where": ["none", "letters > 12"],
}
CHANGES = [*CHOICES, "grow", "method", "encoder", "clean", "exclude", "grow"]
# How far the run after a change gets, as if it were stopped there.
extents = st.sampled_from(["curate", "add", "embed", "clean", "score"])


class Letters:
    reads, writes = ("caption",), {"letters": int}

    def compute(self, rows):
        return {"letters": pc.utf8_length(rows["caption"])}


def write_source(folder, number):
    """Some captions are wrong, and the last picture is a copy of the pool's second."""
    numbers, files = [*range(number * SHARD, (number + 1) * SHARD - 1), 1], {}
    for n in numbers:
        record = {"caption": f"a {colour(n + (n % 5 == 0))} square", "label": n % 3}
        files[n] = {"json": json.dumps(record | {"other": f"a {colour(n + (n % 7 == 0))} patch ."})}
    return write_patches(folder / f"{number}.tar", numbers, files)


def run_until(extent, pool, sources, options):
    def own(*names):
        return {name: options[name] for name in names if name in options}

    tailwise.add(sources, pool=pool, **own("caption_field", "label_field"))
    if extent == "add":
        return
    tailwise.embed(pool, rebuild=True, **own("encoder", "pair_encoder"))
    if extent == "embed":
        return
    tailwise.clean(pool, **own("clean", "delta", "captioner", "wrong_labels"))
    if extent == "clean":
        return
    tailwise.score(pool, **own("exclude", "neighbours", "duplicates", "duplicate_cosine"))
    tailwise.compute(pool, Letters())
    if extent == "curate":
        tailwise.curate(sources, pool=pool, report=False, **options)


@pytest.fixture(scope="module")
def models(make_encoder, clip, tmp_path_factory):
    other_clip = train_clip(tmp_path_factory.mktemp("clip"), seed=1)
    return {"encoder": [make_encoder(0), make_encoder(1)], "pair_encoder": [clip, other_clip]}


@settings(max_examples=int(os.environ.get("TAILWISE_HISTORIES", 2)))
@given(st.permutations(CHANGES), st.lists(extents, min_size=len(CHANGES), max_size=len(CHANGES)))
def test_after_any_history_a_pool_is_as_a_fresh_one(models, changes, extents):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        held_out = write_patches(folder / "held-out.tar", [4, 15])
        values = {
            n: cycle(own) for n, own in (CHOICES | models | {"exclude": ["none", held_out]}).items()
        }
        options = FIXED | {name: next(own) for name, own in values.items()}
        sources, has_grown = [write_source(folder, 0), write_source(folder, 1)], False
        run_until("curate", folder / "pool", sources, options)
        for number, (change, extent) in enumerate(
            zip(changes, [*extents[1:], "curate"], strict=True)
        ):
            if change == "grow":
                sources, has_grown = [*sources, write_source(folder, len(sources))], True
            else:
                options[change] = next(values[change])
            run_until(extent, folder / "pool", sources, options | {"refit": has_grown})
            if extent == "curate":
                run_until("curate", fresh := folder / f"fresh-{number}", sources, options)
                assert_same(tailwise.Pool(folder / "pool"), tailwise.Pool(fresh))
                has_grown = False


def assert_same(pool, fresh):
    ours, theirs = pool.table(), fresh.table()
    is_kept = pc.equal(theirs["status"], "kept")
    for name in theirs.column_names:
        one, other = ours[name], theirs[name]
        if name == "letters":  # a row keeps its value when it is dropped
            one, other = one.filter(is_kept), other.filter(is_kept)
        if pa.types.is_floating(other.type):
            assert np.asarray(one) == pytest.approx(np.asarray(other), abs=2e-3, nan_ok=True), name
        else:
            assert one == other, name
    for kind in "image", "text":
        assert np.asarray(pool.vectors(kind)) == pytest.approx(
            np.asarray(fresh.vectors(kind)), abs=2e-3
        )
    assert pool.plan().settings == fresh.plan().settings
    assert pool.plan().rates() == pytest.approx(fresh.plan().rates(), abs=0.02)
