"""Reading a source another way, or a copy of it with more columns, keeps the rows and vectors."""

import json
import warnings

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from colours import colour, patch, write_patches
from making import encoded, holds, part_files, rows, write_folder

import tailwise
from tailwise import TailwiseError, TailwiseWarning

pytestmark = pytest.mark.filterwarnings("ignore:Pictures in compressed tars")

NUMBERS = range(24)
COLUMNS = {
    "caption": [f"a {colour(n + 1)} square" for n in NUMBERS],
    "better": [f"a {colour(n)} patch" for n in NUMBERS],
    "label": [f"kind {n % 2}" for n in NUMBERS],
    "colour": [colour(n) for n in NUMBERS],
}


def write(folder, kind, name="a", **more):
    pictures, columns = [encoded(patch(n), "PNG") for n in NUMBERS], COLUMNS | more
    path = folder / f"{name}.{kind}"
    if kind == "csv":
        write_folder(folder, {f"{n}.png": pictures[n] for n in NUMBERS})
        pd.DataFrame({"file": [f"{n}.png" for n in NUMBERS], **columns}).to_csv(path, index=False)
    elif kind == "parquet":
        pq.write_table(pa.table({"image": pictures, **columns}), path)
    else:
        records = pa.table(columns).to_pylist()
        write_patches(path, NUMBERS, {n: {"json": json.dumps(records[n])} for n in NUMBERS})
    return path


@pytest.fixture
def options(tmp_path, encoder, clip):
    return {"pool": tmp_path / "pool", "encoder": encoder, "pair_encoder": clip, "report": False}


def vector_files(pool):
    return part_files(pool, "image_vectors") + part_files(pool, "pair_image_vectors")


@pytest.mark.parametrize("kind", ["csv", "parquet", "tar"])
@pytest.mark.parametrize("field", [{"caption_field": "better"}, {"label_field": "colour"}])
def test_another_field_gives_the_pool_that_it_would_have_given_at_first(
    tmp_path, options, kind, field
):
    source = write(tmp_path, kind)
    pool = tailwise.curate(source, **options)
    vectors, first = vector_files(pool), pool.plan()
    tailwise.curate(source, pool=pool, **field)
    fresh = tailwise.curate(source, **options | field | {"pool": tmp_path / "fresh"})
    assert vector_files(pool) == vectors
    assert pool.table(fresh.table().column_names) == fresh.table()
    assert (pool.plan().version, pool.plan().classes) == ("default@2", fresh.plan().classes)
    batch = next(iter(tailwise.Loader(pool.plan(first.version), 4, 8, workers=0)))
    assert batch.captions == [COLUMNS["caption"][row] for row in batch.rows]
    assert batch.labels.tolist() == [row % 2 for row in batch.rows]


def test_another_label_field_for_one_source_leaves_the_others_labels(tmp_path, options):
    other = write_patches(tmp_path / "b.tar", [30], {30: {"cls": "kind 1"}})
    pool = tailwise.add(source := write(tmp_path, "csv"), other, pool=options["pool"])
    tailwise.add(source, pool=pool, label_field="colour")
    assert rows(pool, "label", "label_name")[23:] == [(2, "black"), (1, "kind 1")]


def test_no_label_changes_if_one_of_the_sources_cannot_be_read(tmp_path, options):
    sources = write(tmp_path, "csv"), write(tmp_path, "parquet")
    before = (pool := tailwise.add(sources, pool=options["pool"])).table()
    sources[1].write_bytes(b"cut short")
    with pytest.raises(TailwiseError, match="No label was changed"):
        tailwise.add(sources, pool=pool, label_field="colour")
    assert pool.table() == before


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("field", [{}, {"caption_field": "more"}])
def test_a_copy_with_one_more_column_brings_that_column(tmp_path, options, kind, field):
    old, more = write(tmp_path, kind), [f"red {n}" for n in NUMBERS]
    vectors = vector_files(pool := tailwise.curate(old, **options))
    with pytest.warns(TailwiseWarning, match="with more added, and takes its place"):
        tailwise.curate(new := write(tmp_path, kind, "b", more=more), pool=pool, **field)
    with pytest.warns(TailwiseWarning, match="holds the same samples"):
        tailwise.curate(old, new, pool=pool)
    assert rows(pool, "caption" if field else "more", "source") == [(m, str(new)) for m in more]
    assert vector_files(pool) == vectors


def test_a_copy_that_also_lacks_a_column_loses_none(tmp_path, options):
    pool = tailwise.add(write(tmp_path, "csv"), pool=options["pool"])
    with pytest.warns(TailwiseWarning, match="For its columns more, use `tailwise attach`"):
        tailwise.add(write(tmp_path, "csv", "b", more=NUMBERS, better=None), pool=pool)
    assert pool.table("better")["better"].to_pylist() == COLUMNS["better"]


def test_a_withdrawn_sample_stays_erased_under_another_field(tmp_path, options):
    source = write(tmp_path, "csv", better=[f"secret {n}." for n in NUMBERS])
    pool = tailwise.add(source, pool=options["pool"])
    tailwise.withdraw(pool, key="3.png")
    tailwise.add(source, pool=pool, caption_field="better")
    assert rows(pool, "caption", "reason")[2:4] == [("secret 2.", None), (None, "withdrawn")]
    assert not holds(pool, b"secret 3.")


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_new_column_with_a_common_name_is_used_and_the_rows_stay(tmp_path, options, name):
    table = pd.read_csv(source := write(tmp_path, "csv"))
    table[["file", "better"]].rename(columns={"better": "title"}).to_csv(source, index=False)
    vectors = vector_files(pool := tailwise.curate(source, **options))
    table.rename(columns={"better": "title"}).to_csv(new := tmp_path / f"{name}.csv", index=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*takes its place")
        tailwise.curate(new, pool=pool)
    expected = [(text, n % 2) for n, text in enumerate(COLUMNS["caption"])]
    assert (rows(pool, "caption", "label"), vector_files(pool)) == (expected, vectors)


def test_a_copy_whose_new_column_gives_the_labels_leaves_no_old_class(tmp_path, options):
    pool = tailwise.add(write(tmp_path, "csv"), pool=options["pool"])
    with pytest.warns(TailwiseWarning, match="takes its place"):
        tailwise.add(write(tmp_path, "csv", "b", more="x"), pool=pool, label_field="more")
    assert set(rows(pool, "label", "label_name")) == {(0, "x")}
