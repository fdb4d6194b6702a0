import tracemalloc
from dataclasses import replace

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import blobs, picture, quiet_plan, uid, write_shard, write_tar

import tailwise
from tailwise import mapped
from tailwise.api.summary import summarise
from tailwise.columns import view
from tailwise.exports import request, tables
from tailwise.plans import plan as plans
from tailwise.plans.epoch import Strata
from tailwise.plans.quotas import ONE
from tailwise.reports import groups
from tailwise.steps.gain import Gain
from tailwise.store.files import write_array, write_table
from tailwise.store.manifest import Column, Manifest, Part
from tailwise.store.plan_records import PlanRecord, find_version, with_version
from tailwise.store.writer import writing
from tailwise.vectors import layout, spread
from tailwise.vectors.settings import Compute, GainSettings

pytestmark = pytest.mark.filterwarnings("ignore::tailwise.TailwiseWarning")

FILTERS = {"where": "width > 3", "top": "width:0.7", "order": "shards"}
PLANS = {m: {"method": m} for m in ("concepts", "two-phase", "combined", "density", "top-score")}
FORMATS = ("datacomp", "dynamics-json", "infogrowth-json", "parquet")
JOBS = [*PLANS, "filters", "subset", "status", "report", *FORMATS]


@pytest.fixture(scope="module")
def pools(tmp_path_factory):
    """Of 20,000 and 100,000 rows, a fifth of them duplicates."""
    made = []
    for count in 20_000, 100_000:
        folder = tmp_path_factory.mktemp("large")
        vectors = blobs([count // 2, *[count // 20] * 10], spread=0.2)[0]
        vectors[-count // 5 :] = vectors[: count // 5]
        np.savez(folder / "v.npz", l14_img=vectors, l14_txt=vectors + vectors[::-1])
        columns = {"uid": list(map(uid, range(count))), "text": ["a photo"] * count}
        pq.write_table(pa.table(columns | {"width": np.arange(count) % 97}), folder / "v.parquet")
        (folder / "some.txt").write_text("\n".join(map(uid, range(0, 20_000, 50))))
        made.append(tailwise.curate(pool=folder / "pool", embeddings=folder / "v.npz", clusters=20))
    return made


def in_small_blocks(monkeypatch):
    for module, name in [
        (mapped, "IN_MEMORY_BYTES"),
        (mapped, "BLOCK_VALUES"),
        (view, "SCAN_ROWS"),
        (request, "CHUNK"),
        (plans, "CHUNK"),
        (tables, "ROW_GROUP"),
        (spread, "PART_ROWS"),
    ]:
        monkeypatch.setattr(module, name, 1000)


def done(job, pool, name):
    """What the job makes, in a form that can be compared. Only the job itself takes much memory."""
    out = pool.path.parent / f"{name}-{job}"
    if job in FORMATS:
        tailwise.export(pool.plan(), job, out, epochs=None if "json" in job else 1, overwrite=True)
        return lambda: pq.read_table(out) if job == "parquet" else out.read_bytes()
    if job == "report":
        tailwise.report(pool, out)
        return lambda: out.read_text().partition("-->")[2]
    if job == "status":
        return summarise(pool).copy
    options = PLANS | {"filters": FILTERS, "subset": {"subset": pool.path.parent / "some.txt"}}
    plan = tailwise.make_plan(pool, name, **options[job])
    tailwise.prune(name, pool=pool)
    in_order = sorted if job == "filters" else list  # a piece ends with its block
    return lambda: in_order(plan.epoch(1))


@pytest.mark.parametrize("job", JOBS)
def test_memory_does_not_follow_the_pool_and_blocks_change_nothing(pools, job, monkeypatch):
    monkeypatch.setattr(groups, "READ_IN_ALL", 200)
    monkeypatch.setattr(layout, "ROUNDS", 5)
    whole = done(job, pools[0], "whole")()
    in_small_blocks(monkeypatch)
    peaks, results = [], []
    for pool in pools:
        tracemalloc.start()
        results.append(done(job, pool, "blocks"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert results[0]() == whole
    assert peaks[1] - peaks[0] < 3 * 80_000, peaks


def test_rows_past_2_to_the_32_are_drawn_and_read(tmp_path):
    """One part of 2^20 rows stands in the pool 4,096 times, and the real samples after it."""
    quiet_plan(write_shard(tmp_path / "a.tar", range(8)), method="random", fraction=1)
    with writing(tmp_path / "pool") as writer:
        column = writer.now.column("samples")
        filler = writer.now.samples.take(np.zeros(2**20, int))
        parts = (Part(write_table(writer.root, "samples", filler), 2**20),) * 2**12 + column.parts
        writer.commit({"samples": replace(column, parts=parts), "metadata": Column()})
        strata = Strata(2**32 + np.arange(8), np.array([8]), np.array([8 * ONE]))
        record = replace(
            PlanRecord.read(writer.now, find_version(writer.now, "default")[1]),
            arrays={n: write_array(writer.root, "plan", own) for n, own in vars(strata).items()},
            pins=Manifest(columns={"samples": writer.now.column("samples")}),
        )
        file = record.write(writer.root, "far")
        writer.commit({}, plans=with_version(writer.now.manifest, "far", file))
    pool = tailwise.Pool(tmp_path / "pool")
    (batch,) = tailwise.Loader(pool.plan("far"), 8, 16, workers=1)
    assert batch.captions == [f"caption {row - 2**32}" for row in batch.rows.tolist()]
    assert sorted(tailwise.Sampler(pool.plan("far"))) == list(range(2**32, 2**32 + 8))
    assert pool.table(["row", "key"], [2**32 + 5]).to_pylist() == [{"row": 2**32 + 5, "key": "5"}]
    with writing(pool.path) as writer, pytest.raises(tailwise.TailwiseError, match="--no-score"):
        Gain(GainSettings(), Compute()).update(writer)


def test_many_shards_leave_a_small_manifest_and_no_open_files(tmp_path):
    for n in range(2000):
        write_tar(tmp_path / f"shards/{n}.tar", [(f"{n}.jpg", picture(n % 5)), (f"{n}.txt", "x")])
    plan = quiet_plan(tmp_path / "shards", method="random", order="shards")
    assert (tmp_path / "pool/manifest.json").stat().st_size < 2000
    before = psutil.Process().num_fds()
    assert (
        max(psutil.Process().num_fds() for _ in tailwise.Loader(plan, 50, 8, workers=0))
        < before + 40
    )
