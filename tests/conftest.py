import json
import os
import shutil
import tempfile
import uuid
from pathlib import Path

import buckets
import colours
import numba
import numpy as np
import pytest
import torch
import transformers
from hypothesis import settings
from making import run, write_shard
from playwright.sync_api import sync_playwright

import tailwise
from tailwise.feed import failures
from tailwise.models import server_captioner

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # the GPU's kernels then run on NumPy

if worker := os.environ.get("PYTEST_XDIST_WORKER"):  # numba's cache has no lock
    os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / worker)
    numba.config.reload_config()

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # no test asks a cloud for credentials

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def short_wait_for_missing_sources(monkeypatch):
    monkeypatch.setattr(failures, "RELOCATION_SECONDS", 0.1)


@pytest.fixture(scope="session")
def make_encoder(tmp_path_factory):
    """Saves a DINOv2 of two narrow layers, for tests that do not depend on what it sees."""

    def make(seed):
        folder = tmp_path_factory.mktemp("encoder")
        torch.manual_seed(seed)
        config = transformers.Dinov2Config(
            hidden_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
            image_size=28,
            initializer_range=0.2,
        )
        transformers.Dinov2Model(config).save_pretrained(folder)
        transformers.BitImageProcessorPil(
            size={"shortest_edge": 32}, crop_size={"height": 28, "width": 28}
        ).save_pretrained(folder)
        return str(folder)

    return make


@pytest.fixture(scope="session")
def encoder(make_encoder):
    return make_encoder(0)


@pytest.fixture
def pool(tmp_path, encoder):
    """A curated pool of 40 samples, from `a.tar` beside it."""
    shard = write_shard(tmp_path / "a.tar", range(40))
    return tailwise.curate(shard, pool=tmp_path / "pool", encoder=encoder)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The JSON result of `tailwise demo`, with the real DINOv2-small."""
    done = run("demo", "--json", cwd=tmp_path_factory.mktemp("demo"))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="session")
def real_vectors(demo):
    return np.asarray(tailwise.Pool(demo["pool"]).vectors(), np.float32)


@pytest.fixture(scope="session")
def format_samples():
    """Public test files, which are not ours to ship."""
    folder = Path(__file__).parents[2] / "shared" / "format-samples"
    if not folder.is_dir():
        pytest.skip("the public format samples are not here")
    return folder


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """A tiny CLIP, trained to tell eight colours."""
    return colours.train_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(server_captioner, "PAUSES", (0.01, 0.01))
    with colours.Server() as running:
        yield running
        running.shutdown()


@pytest.fixture
def cleaning(tmp_path, encoder, clip, server):
    """The options of a `curate` that cleans colour patches."""
    models = {"encoder": encoder, "pair_encoder": clip, "captioner": server.url}
    return {"pool": tmp_path / "pool", "clean": True, **models}


@pytest.fixture(scope="session")
def s3_port():
    if not buckets.WEED.exists():
        pytest.skip("needs SeaweedFS, which `make test` installs with micromamba")
    with tempfile.TemporaryDirectory() as folder, buckets.seaweed(folder) as port:
        yield port


@pytest.fixture
def link(s3_port, monkeypatch):
    """The way to the S3 server, for this process and its children."""
    with buckets.Link(s3_port) as running:
        for name, value in buckets.environment(running.port).items():
            monkeypatch.setenv(name, value)
        yield running


@pytest.fixture
def bucket(link):
    """An empty prefix."""
    return f"s3://data/{uuid.uuid4().hex}"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
