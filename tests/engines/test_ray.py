import ipaddress
import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from colours import swapped, write_patches
from making import blobs, command, run, unit, write_shard
from on_ray import whereabouts

import tailwise
from tailwise import TailwiseError, TailwiseWarning
from tailwise.engines.choice import running
from tailwise.engines.ray_cluster import PRIVATE
from tailwise.errors import notice
from tailwise.models.loaded import Models
from tailwise.store.manifest import MANIFEST, Manifest
from tailwise.vectors import kmeans
from tailwise.vectors.rows import UnitRows
from tailwise.vectors.settings import Compute


@pytest.fixture(scope="module")
def cluster():
    """A head with one core and two GPUs that exist only in Ray's books."""
    own = {"PYTHONPATH": str(Path(__file__).parents[1])}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (PRIVATE | own).items():
            patch.setenv(name, value)
        from ray.cluster_utils import Cluster

        made = Cluster(initialize_head=True, head_node_args=node(num_gpus=2))
        yield made
        made.shutdown()


@pytest.fixture
def engine(cluster, tmp_path):
    with running("ray", cluster.address, None, tmp_path) as made:
        yield made


def node(**more):
    return {"num_cpus": 1, "object_store_memory": 10**8, "include_dashboard": False, **more}


def embedded(pool):
    image = Manifest.read(pool).columns.get("image") if (pool / MANIFEST).exists() else None
    return image.rows if image else 0


def test_two_nodes_give_the_local_pool_though_one_is_killed(tmp_path, cluster, cleaning):
    noise = swapped(*range(3, 6000, 50))
    shards = [
        write_patches(tmp_path / f"{n}.tar", range(n * 1000, n * 1000 + 1000), noise)
        for n in range(6)
    ]
    local = tailwise.curate(shards, **cleaning, device="cpu")
    second, pool = cluster.add_node(**node()), tmp_path / "by-ray"
    raylet = psutil.Process(second.all_processes["raylet"][0].process.pid)
    flags = [f"--{n.replace('_', '-')}={cleaning[n]}" for n in cleaning.keys() - {"pool", "clean"}]
    flags += ["--clean", "--pool", pool, "--device=cpu", "--ray-address", cluster.address]
    driver = subprocess.Popen(command("curate", *shards, *flags), stderr=subprocess.PIPE, text=True)
    while not embedded(pool) and driver.poll() is None:
        time.sleep(0.005)
    for process in [*raylet.children(recursive=True), raylet]:
        process.kill()
    assert 0 < embedded(pool) < 6000
    told = driver.communicate()[1]
    cluster.remove_node(second)
    assert driver.returncode == 0, told
    assert "A Ray worker was lost" in told
    assert tailwise.Pool(pool).table().equals(local.table())
    for name in "image", "text":
        assert np.array_equal(tailwise.Pool(pool).vectors(name), local.vectors(name))
    assert tailwise.Pool(pool).plan().fingerprint == local.plan().fingerprint
    assert not tailwise.verify(pool)["problems"]


def test_pruned_searches_votes_and_exports_are_the_local_ones(tmp_path, cluster, pool):
    vectors, groups = blobs([400] * 50, spread=0.15)
    np.save(tmp_path / "v.npy", vectors)
    lines = (f"{n},{group if n % 20 else 0}\n" for n, group in enumerate(groups))
    (tmp_path / "v.csv").write_text("key,label\n" + "".join(lines))
    options = {"embeddings": tmp_path / "v.npy", "clean": True, "device": "cpu", "report": False}
    made = []
    for name, engine in ("here", {}), ("there", {"ray_address": cluster.address}):
        made.append([tailwise.curate(pool=tmp_path / name, **options, **engine).table()])
        for format in "webdataset", "parquet":
            tailwise.export(
                pool.plan(), format, tmp_path / f"out-{name}/{format}", shard_size=7, **engine
            )
        files = sorted(filter(Path.is_file, (tmp_path / f"out-{name}").rglob("*")))
        made[-1] += [(file.name, file.read_bytes()) for file in files]
    assert "relabelled" in made[0][0]["reason"].to_pylist()
    assert made[0] == made[1]


def test_each_gpu_has_one_worker_which_loads_a_model_once(engine):
    seen, deadline = set(), time.monotonic() + 60
    while len(seen) < 2 and time.monotonic() < deadline:
        seen |= set(engine.gpus(whereabouts, [Models(gpu_workers=True)] * 20))
    seen |= set(engine.gpus(whereabouts, [Models(gpu_workers=True)] * 20))
    assert sorted((gpu, device) for gpu, device, *_ in seen) == [("0", "cuda"), ("1", "cuda")]


def test_the_workers_of_gpus_give_rows_their_centroids(engine, monkeypatch):
    monkeypatch.setattr(kmeans, "GPU_TASK_ROWS", 70)
    vectors, groups = blobs([100] * 3)
    centroids = unit([vectors[groups == group].sum(0) for group in range(3)])
    rows = UnitRows(vectors, np.arange(1, 300))
    found = kmeans.assign(rows, centroids, Compute(gpus=engine.gpus))
    assert np.array_equal(kmeans.collect(rows, found), groups[1:])


def test_a_task_s_notices_and_errors_reach_the_caller(engine):
    with pytest.warns(TailwiseWarning, match="from afar"):
        assert list(engine.threads(notice, ["from afar"])) == [None]
    with pytest.raises(TailwiseError, match="There is no pool at /nowhere"):
        list(engine.threads(Manifest.read, [Path("/nowhere")]))
    assert list(engine.threads(abs, range(0, -100, -1))) == list(range(100))


@pytest.mark.filterwarnings("ignore:A Ray worker was lost")
def test_a_task_that_kills_every_worker_ends_the_run(engine):
    with pytest.raises(TailwiseError, match="A task was lost 5 times"):
        list(engine.threads(os._exit, [1]))


def test_a_node_that_lacks_the_pool_is_named(cluster, tmp_path):
    with (
        running("ray", cluster.address, "cpu", tmp_path / "unshared") as engine,
        pytest.raises(TailwiseError, match=r"does not see .*unshared"),
    ):
        list(engine.threads(abs, [1]))


def test_a_local_ray_listens_on_loopback_alone_and_ends_with_the_command(tmp_path):
    shard = write_shard(tmp_path / "a.tar", range(5))
    arguments = command("add", shard, "--pool", tmp_path / "pool", "--engine", "ray", "--json")
    clean = {name: v for name, v in os.environ.items() if not name.startswith("RAY_")}
    driver = psutil.Popen(arguments, stdout=subprocess.PIPE, env=clean)
    hosts, started = set(), set()
    while driver.poll() is None:
        try:
            started.update(children := driver.children(recursive=True))
            sockets = [s for process in [driver, *children] for s in process.net_connections()]
        except psutil.Error:
            continue
        hosts.update(ipaddress.ip_address(s.laddr.ip) for s in sockets if s.status == "LISTEN")
        time.sleep(0.1)
    assert json.loads(driver.stdout.read())["rows"] == 5
    assert hosts
    assert all((getattr(host, "ipv4_mapped", None) or host).is_loopback for host in hosts)
    assert not psutil.wait_procs(started, 10)[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--engine", "spark"], "no engine 'spark'"),
        (["--engine", "local", "--ray-address", "auto"], "needs --engine ray"),
        (["--ray-address", "127.0.0.1:1"], "cannot be joined"),
        (["--ray-address", "ray://127.0.0.1:1"], "Ray Client"),
        (["--engine", "ray", "--device", "cuda:1"], "Use --device cpu or cuda"),
    ],
)
def test_a_wrong_engine_is_refused_in_one_message(pool, flags, message):
    done = run("embed", "--pool", pool.path, *flags)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
