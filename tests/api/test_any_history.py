"""Whatever is done to a pool, in any order, while a job trains from it: nothing forbidden is fed or
stored, and nothing else is lost. The model is three sets of sample numbers.
"""

import hashlib
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    rule,
    run_state_machine_as_test,
)
from making import compressed, holds, picture, rows, write_folder, write_parquet, write_tar

import tailwise
from tailwise.images.decode import decode

pytestmark = pytest.mark.filterwarnings("ignore::tailwise.TailwiseWarning")

RUNS = int(os.environ.get("TAILWISE_HISTORIES", 10))
ANCHORS = list(range(8))  # these are never touched, so that a plan always has something to draw
SUFFIXES = [".tar", ".tar.gz", ".parquet", ""]
ANY = st.integers(0, 999)


def caption(n):
    return f"sample <{n}>"


def number(text):
    return int(text.partition("<")[2].removesuffix(">"))


def write_source(path, numbers):
    files = {f"{n}.jpg": picture(n) for n in numbers} | {f"{n}.txt": caption(n) for n in numbers}
    if path.suffix == ".parquet":
        write_parquet(path, numbers, text=list(map(caption, numbers)))
    elif path.suffix == ".gz":
        compressed(write_tar(path.with_suffix(""), files.items()))
    elif path.suffix == ".tar":
        write_tar(path, files.items())
    else:
        shutil.rmtree(path, ignore_errors=True)
        write_folder(path, files)


class History(RuleBasedStateMachine):
    def __init__(self, encoder):
        super().__init__()
        self.home, self.fresh = Path(tempfile.mkdtemp()), itertools.count(len(ANCHORS))
        self.data, self.pool = self.home / "data", self.home / "pool"
        self.sources, self.withdrawn, self.excluded = {}, set(), set()
        write_source(self.data / "anchors.tar", ANCHORS)
        tailwise.add(self.data / "anchors.tar", pool=self.pool)
        tailwise.embed(self.pool, encoder=encoder)
        self.add(".tar.gz", 0)
        self.plan("shuffle", restart=True)

    def teardown(self):
        assert not tailwise.verify(self.pool)["problems"]
        shutil.rmtree(self.home)

    @property
    def present(self):
        return [n for numbers in self.sources.values() for n in numbers]

    @property
    def allowed(self):
        return [n for n in ANCHORS + self.present if n not in self.withdrawn | self.excluded]

    def take_in(self, name, numbers):
        self.sources[name] = numbers
        write_source(self.data / name, numbers)
        tailwise.add(self.data / name, pool=self.pool)
        tailwise.embed(self.pool)
        tailwise.score(self.pool, duplicate_cosine=0.99999)

    def some_source(self, pick):
        name = sorted(self.sources)[pick % len(self.sources)]
        return name, self.sources[name]

    @rule(suffix=st.sampled_from(SUFFIXES), pick=ANY)
    def add(self, suffix, pick):
        """A new source also brings back an earlier sample, which may be forbidden by now."""
        earlier = sorted(self.withdrawn | self.excluded) or self.present
        numbers = [next(self.fresh) for _ in range(3)]
        self.take_in(f"{numbers[0]}{suffix}", numbers + earlier[pick % max(len(earlier), 1) :][:1])

    @rule(pick=ANY, place=ANY, deletes=st.booleans())
    def change(self, pick, place, deletes):
        name, numbers = self.some_source(pick)
        left = [n for i, n in enumerate(numbers) if not (deletes and i == place % len(numbers))]
        self.take_in(name, [*left, next(self.fresh)])

    @rule(pick=ANY)
    def exclude(self, pick):
        self.excluded.add(n := self.present[pick % len(self.present)])
        held_out = write_tar(self.home / f"eval-{next(self.fresh)}.tar", [("0.jpg", picture(n))])
        tailwise.score(self.pool, exclude=held_out)

    @rule(pick=ANY, place=ANY, by=st.sampled_from(["key", "hash", "source"]))
    def withdraw(self, pick, place, by):
        name, numbers = self.some_source(pick)
        n = numbers[place := place % len(numbers)]
        key = {".parquet": place, "": f"{n}.jpg"}.get(Path(name).suffix, n)
        if by == "source" and len(self.sources) > 1:
            had = [
                text
                for text, path in self.table("original_caption", "source")
                if text and Path(path).name == name
            ]
            tailwise.withdraw(self.pool, source=self.data / name)
            self.withdrawn |= {*map(number, had), *self.sources.pop(name)}
            return
        if by == "key":
            tailwise.withdraw(self.pool, key=str(key), source=self.data / name)
        else:
            tailwise.withdraw(self.pool, hash=hashlib.sha256(picture(n)).hexdigest())
        self.withdrawn.add(n)

    @rule(order=st.sampled_from(["shuffle", "shards"]), restart=st.booleans())
    def plan(self, order, restart):
        plan = tailwise.make_plan(self.pool, method="random", fraction=1, order=order)
        whole = tailwise.Loader(plan, 1, (40, 48), crop="center", workers=0, max_failures=1)
        assert sorted(number(batch.captions[0]) for batch in whole) == sorted(self.allowed)
        if restart:
            self.loader, self.batches = whole, iter(())

    @rule(keep=st.sampled_from([1, None]))
    def prune(self, keep):
        tailwise.prune(
            *([] if keep or not self.has_plan() else ["default"]), pool=self.pool, keep=keep
        )

    def has_plan(self):
        return any(self.pool.glob("parts/plan-default-*"))

    @rule()
    def relocate(self):
        old, self.data = self.data, self.data.rename(self.home / f"data-{next(self.fresh)}")
        tailwise.relocate(old, self.data, self.pool)

    @rule()
    def move_the_pool(self):
        self.pool = self.pool.rename(self.home / f"pool-{next(self.fresh)}")

    def table(self, *columns):
        return rows(tailwise.Pool(self.pool), *columns)

    @invariant()
    def the_job_is_fed_nothing_forbidden(self):
        """A withdrawal holds from the next batch, and an exclusion from the next epoch."""
        for _ in range(7):
            if (batch := next(self.batches, None)) is None:
                self.batches, self.allowed_in_epoch = iter(self.loader), set(self.allowed)
                continue
            assert (n := number(batch.captions[0])) in self.allowed_in_epoch - self.withdrawn
            assert np.array_equal(batch.images[0].permute(1, 2, 0), decode(picture(n)))

    @invariant()
    def nothing_withdrawn_is_stored(self):
        for n in self.withdrawn:
            assert not holds(tailwise.Pool(self.pool), caption(n).encode())
            assert not holds(tailwise.Pool(self.pool), picture(n))

    @invariant()
    def nothing_else_is_lost(self):
        kept = [text for text, status in self.table("caption", "status") if status == "kept"]
        assert sorted(map(number, kept)) == sorted(self.allowed)


def test_nothing_forbidden_is_fed_or_stored_and_nothing_else_is_lost(encoder):
    steps = settings(max_examples=RUNS, stateful_step_count=14, phases=[Phase.generate])
    run_state_machine_as_test(lambda: History(encoder), settings=steps)
