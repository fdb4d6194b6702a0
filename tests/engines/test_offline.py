"""Ray asks cloud metadata addresses by itself, so no test starts it where it could reach them."""

import pickle
import subprocess
import sys
from pathlib import Path

from isolation import isolated

from tailwise.models.loaded import Models
from tailwise.steps.embed import part_rows_for_gpu_workers


def test_rays_tests_pass_in_a_network_namespace_with_only_loopback():
    tests = Path(__file__).with_name("test_ray.py")
    command = isolated([sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests])
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "skipped" not in done.stdout


def test_a_gpus_worker_on_a_mac_asks_for_apples_gpu(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert pickle.loads(pickle.dumps(Models(gpu_workers=True))).device == "mps"


def test_a_short_run_has_parts_for_many_gpus():
    assert [part_rows_for_gpu_workers(n) for n in (9_144, 640_000, 10**9)] == [1024, 10_000, 65_536]
