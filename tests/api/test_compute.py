from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from colours import swapped, write_patches
from making import column, holds, picture, write_shard, write_tar

import tailwise
from tailwise import TailwiseError, TailwiseWarning
from tailwise.api.summary import summarise


class Recording:
    """Doubles a column, and remembers the rows that it was given."""

    batch_size = 2

    def __init__(self, reads="row", writes="twice", failing=None):
        self.reads, self.writes = [reads], {writes: float}
        self._failing, self._seen = failing, []

    def compute(self, rows):
        if self._failing in rows.numbers:
            raise ZeroDivisionError
        self._seen += rows.numbers.tolist()
        return dict.fromkeys(self.writes, 2 * np.asarray(rows[self.reads[0]]))


@dataclass
class Shout:
    ending: str = "!"

    reads = ("caption",)
    writes = {"shout": str, "letters": int}

    def compute(self, rows):
        captions = rows["caption"]
        shouts = [caption.upper() + self.ending for caption in captions.to_pylist()]
        return {"shout": shouts, "letters": pc.utf8_length(captions)}


class Looks:
    reads = ("picture", "image_vector")
    writes = {"wide": int, "start": pa.list_(pa.float32(), 2)}

    def compute(self, rows):
        assert rows.device in ("cpu", "cuda", "mps")
        return {"wide": [p.width for p in rows["picture"]], "start": rows["image_vector"][:, :2]}


def values(pool, name):
    return pool.table(name).column(0).to_pylist()


def test_a_step_gets_pictures_and_vectors(pool):
    assert tailwise.compute(pool, Looks())["computed"] == 40
    assert values(pool, "wide") == [48] * 40
    assert values(pool, "start") == pool.vectors()[:, :2].tolist()


def test_an_unreadable_picture_gets_no_value_and_is_not_tried_again(tmp_path):
    class Width(Looks):
        reads, writes = ("picture",), {"wide": int}

        def compute(self, rows):
            return {"wide": [p.width for p in rows["picture"]]}

    members = [("0.jpg", picture(0)), ("1.jpg", b"<html>"), ("2.jpg", picture(2, size=(9, 9)))]
    pool = tailwise.add(write_tar(tmp_path / "a.tar", members), pool=tmp_path / "pool")
    with pytest.warns(TailwiseWarning, match="1 sample has no readable picture"):
        tailwise.compute(pool, Width())
    assert values(pool, "wide") == [48, None, 9]
    assert tailwise.compute(pool, Width())["computed"] == 0


def test_it_resumes_after_an_error_and_does_only_new_rows_as_the_pool_grows(tmp_path, pool):
    with pytest.raises(ZeroDivisionError):
        tailwise.compute(pool, Recording(failing=20))
    tailwise.compute(pool, step := Recording())
    tailwise.curate(write_shard(tmp_path / "b.tar", range(40, 45)), pool=pool)
    assert values(pool, "twice")[40:] == [None] * 5
    tailwise.compute(pool, step)
    tailwise.compute(pool, step)
    assert step._seen == [*range(16, 45)]
    assert values(pool, "twice") == [*range(0, 90, 2)]
    assert tailwise.compute(pool, step, rebuild=True)["computed"] == 45


def test_a_changed_setting_computes_the_columns_anew(pool):
    tailwise.compute(pool, Shout())
    with pytest.warns(TailwiseWarning, match="these have changed: ending"):
        tailwise.compute(pool, Shout("?"))
    assert pool.table(["shout", "letters"], [7]).to_pylist() == [
        {"shout": "CAPTION 7?", "letters": 9}
    ]


@dataclass(slots=True)
class Holding:
    value: object

    reads, writes = ("row",), {"held": int}

    def compute(self, rows):
        return {"held": list(torch.tensor(rows.numbers))}


def layer(weight):
    made = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(made.weight, weight)
    return made


@pytest.mark.parametrize(
    "form",
    [
        float,
        np.float32,
        lambda n: np.where(np.arange(2000) == 500, n, 0),
        lambda n: torch.tensor([1 + n / 10**6]),
        lambda n: {"key": [f"secret {n}", None]},
        layer,
    ],
)
def test_any_data_in_a_step_is_a_setting_and_none_is_stored(pool, form):
    assert [tailwise.compute(pool, Holding(form(1)))["computed"] for _ in range(2)] == [40, 0]
    with pytest.warns(TailwiseWarning, match="have changed: value"):
        assert tailwise.compute(pool, Holding(form(2)))["computed"] == 40
    assert not holds(pool, b"secret")


def test_a_step_may_count_load_its_model_late_and_reuse_its_memory(pool):
    class Busy(torch.nn.Module):
        reads, writes, batch_size = ("row",), {"own": int}, 8

        def __init__(self):
            super().__init__()
            self.layer, self.late, self.seen, self.out = layer(1), None, 0, np.zeros(8, int)

        def compute(self, rows):
            self.late, self.seen = layer(2), self.seen + len(rows)
            self.out[:] = rows.numbers
            return {"own": self.out}

    steps = [*[Busy()] * 2, Busy()]
    assert [tailwise.compute(pool, step)["computed"] for step in steps] == [40, 0, 0]
    assert values(pool, "own") == [*range(40)]


def test_attached_values_are_computed_over_only_on_request(pool):
    tailwise.attach(pool, {"twice": np.ones(40)})
    with pytest.raises(TailwiseError, match="was attached"):
        tailwise.compute(pool, Recording())
    assert tailwise.compute(pool, Recording(), rebuild=True)["computed"] == 40


def test_dropped_rows_are_passed_over_until_they_are_back(tmp_path, pool):
    tailwise.score(pool, exclude=write_shard(tmp_path / "b.tar", [5]), duplicate_cosine=0.99999)
    tailwise.compute(pool, step := Recording())
    assert 5 not in step._seen
    tailwise.score(pool, exclude="none")
    tailwise.compute(pool, step)
    assert (step._seen[39:], values(pool, "twice")) == ([5], [*range(0, 80, 2)])


def test_rows_wait_for_what_the_step_reads(tmp_path, pool):
    tailwise.embed(tailwise.add(write_shard(tmp_path / "b.tar", range(40, 43)), pool=pool))
    with pytest.warns(TailwiseWarning, match="3 samples are pending, or without a value"):
        tailwise.compute(pool, Recording("cluster"))
    tailwise.compute(tailwise.cluster(pool), Recording("cluster"))
    assert values(pool, "twice") == (2 * column(pool, "cluster")).tolist()


def test_a_column_that_is_replaced_takes_all_that_was_computed_from_it_along(pool):
    tailwise.attach(pool, {"mine": np.ones(40)})
    steps = Recording("mine"), Recording("twice", "four_times"), Shout()
    for step in steps:
        tailwise.compute(pool, step)
    tailwise.attach(pool, {"mine": np.full(40, 3)})
    assert values(pool, "four_times") == [None] * 40
    assert None not in values(pool, "shout")
    with pytest.raises(TailwiseError, match="twice was computed from values that have been"):
        tailwise.compute(pool, steps[1])
    assert [tailwise.compute(pool, step)["computed"] for step in steps] == [40, 40, 0]
    assert values(pool, "four_times") == [12] * 40


def test_a_column_made_from_captions_is_not_used_once_cleaning_changes_them(tmp_path, cleaning):
    source = write_patches(tmp_path / "a.tar", range(24), swapped(3))
    pool = tailwise.curate(source, **cleaning | {"clean": False})
    tailwise.compute(pool, Shout())
    plan = tailwise.make_plan(pool, "loud", where="letters > 0")
    tailwise.curate(pool=pool, delta=0.5)
    assert summarise(pool)["own_columns"]["shout"]["outdated"]
    assert values(pool, "shout") == [None] * 24
    with pytest.raises(TailwiseError, match="with its step again"):
        tailwise.make_plan(pool, "loud")
    with pytest.raises(TailwiseError, match="with its step again"):
        tailwise.Loader(pool.plan(plan.version), 4, 8, columns=["shout"])
    tailwise.compute(pool, Shout())
    assert values(pool, "shout") == [f"{text.upper()}!" for text in values(pool, "caption")]
    assert "YELLOW" in values(pool, "shout")[3]


def test_a_withdrawal_erases_the_values_without_the_steps_code(pool):
    tailwise.compute(pool, Shout())
    assert holds(pool, b"CAPTION 17!")
    tailwise.withdraw(pool, key="17")
    assert tailwise.compute(pool, Shout())["computed"] == 0
    assert not holds(pool, b"CAPTION 17!")
    assert not tailwise.verify(pool)["problems"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reads": "caption"}, "A step is an object"),
        ({"reads": ["captoin"]}, "Did you mean caption"),
        ({"reads": ["key"]}, r"rows\['caption'\]. Add that"),
        ({"reads": ["corrected_gain"]}, "change as the pool grows"),
        ({"reads": ["text_vector"]}, "has no text vectors"),
        ({"writes": {"score": float}}, "'score' of its own"),
        ({"writes": {"shout": list}}, "Use float, int, bool, str"),
        ({"writes": {"shout": pa.binary()}}, "cannot have the type binary"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"writes": {"shout": str}}, "with the keys of its `writes`"),
        ({"writes": {"shout": float, "letters": int}}, "shout cannot be stored"),
        ({"compute": lambda rows: {"shout": ["A"], "letters": [1]}}, "1 values of shout for 40"),
    ],
)
def test_a_wrong_step_is_refused_and_changes_nothing(pool, changes, message):
    tailwise.compute(pool, step := Shout())
    before = pool.table()
    vars(step).update(changes)
    with pytest.raises(TailwiseError, match=message):
        tailwise.compute(pool, step, rebuild=True)
    assert pool.table() == before
