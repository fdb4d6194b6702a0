"""These run only where there is nothing but loopback. test_offline.py takes them there."""

import ipaddress
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from colours import patch, swapped, write_patches
from isolation import has_only_loopback
from making import blobs, command, run, unit, write_shard
from on_ray import decoded_in_processes, whereabouts

import tailwise
from tailwise import TailwiseError, TailwiseWarning
from tailwise.engines.choice import running
from tailwise.engines.ray_cluster import PRIVATE, keeping_to_this_machine
from tailwise.errors import notice
from tailwise.models.loaded import Models
from tailwise.store.manifest import MANIFEST, Manifest
from tailwise.vectors import kmeans
from tailwise.vectors.rows import UnitRows
from tailwise.vectors.settings import Compute

pytestmark = pytest.mark.skipif(not has_only_loopback(), reason="test_offline.py runs it")


@pytest.fixture(scope="module")
def cluster():
    """A head with one core and two GPUs that exist only in Ray's books."""
    own = {"PYTHONPATH": str(Path(__file__).parents[1])}
    with pytest.MonkeyPatch.context() as patched:
        for name, value in (PRIVATE | own).items():
            patched.setenv(name, value)
        from ray.cluster_utils import Cluster

        with keeping_to_this_machine():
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
    image = Manifest.read(pool).columns.get("image_vectors") if (pool / MANIFEST).exists() else None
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


def test_a_users_step_and_encoder_run_on_the_workers(tmp_path, cluster):
    class Own:
        """Defined here, so that no worker can import it."""

        reads, writes = ("picture",), {"process": int, "red": int}

        def compute(self, rows):
            reds = [picture.getpixel((0, 0))[0] for picture in rows["picture"]]
            return {"process": [os.getpid()] * len(rows), "red": reds}

        def encode(self, pictures):
            return [[1, picture.getpixel((0, 0))[0], os.getpid() != driver] for picture in pictures]

    driver, engine = os.getpid(), {"ray_address": cluster.address}
    pool = tailwise.add(write_patches(tmp_path / "a.tar", range(300)), pool=tmp_path / "own")
    tailwise.compute(tailwise.embed(pool, encoder=Own(), **engine), Own(), **engine)
    table = pool.table(["process", "red"]).to_pydict()
    assert table["red"] == [patch(n).getpixel((0, 0))[0] for n in range(300)]
    assert driver not in table["process"]
    assert pool.vectors()[:, 2].all()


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


def test_a_gpus_worker_decodes_in_processes_that_serve_all_its_parts(engine, pool):
    ((first, second, starts),) = engine.gpus(decoded_in_processes, [pool.path])
    assert (first, second, starts) == ([16, 16], [8], 1)


def test_a_cluster_without_workers_is_asked_for_many_and_waited_for(tmp_path, cluster):
    with keeping_to_this_machine():
        empty = type(cluster)(initialize_head=True, head_node_args=node(num_cpus=0))

    def waiting_workers():
        actors = sys.modules["ray"]._private.state.actors().values()
        return sum(actor["State"] == "PENDING_CREATION" for actor in actors)

    try:
        with running("ray", empty.address, "cuda", tmp_path) as engine, ThreadPoolExecutor() as run:
            work = run.submit(set, engine.gpus(whereabouts, [Models(gpu_workers=True)] * 20))
            while waiting_workers() < 8 and not work.done():
                time.sleep(0.1)
            empty.add_node(**node(num_cpus=4, num_gpus=1))
            assert [(gpu, device) for gpu, device, *_ in work.result()] == [("0", "cuda")]
            assert set(engine.gpus(os.getenv, ["OMP_NUM_THREADS"])) == {"4"}
    finally:
        empty.shutdown()


PRIVATE_RUN = """
import os, sys, ray, tailwise  # Ray reads some of its settings as it is imported
from tailwise.engines.choice import running

pool = tailwise.add(sys.argv[1], pool="pool", engine="ray")
with running("ray", None, None, pool.path) as engine:
    print(len(pool), next(engine.threads(os.nice, [0])) - os.nice(0))
"""


def packets_with_no_route():
    """Linux counts each attempt to leave this namespace, a look-up of a name too."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    words = Path("/proc/net/snmp6").read_text().split()
    return int(values[names.index("OutNoRoutes")]) + int(words[words.index("Ip6OutNoRoutes") + 1])


def test_a_private_ray_keeps_to_loopback_at_full_priority_and_ends_with_its_run(tmp_path):
    arguments = [sys.executable, "-c", PRIVATE_RUN, write_shard(tmp_path / "a.tar", range(5))]
    clean = {name: v for name, v in os.environ.items() if not name.startswith("RAY_")}
    before = packets_with_no_route()
    driver = psutil.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE, env=clean)
    hosts, started = set(), set()
    while driver.poll() is None:
        try:
            started.update(children := driver.children(recursive=True))
            sockets = [s for process in [driver, *children] for s in process.net_connections()]
        except psutil.Error:
            continue
        hosts.update(ipaddress.ip_address(s.laddr.ip) for s in sockets if s.status == "LISTEN")
        time.sleep(0.1)
    assert driver.stdout.read() == b"5 0\n"
    assert packets_with_no_route() == before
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
