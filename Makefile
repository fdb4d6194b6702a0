PYTHON ?= python3
BIN := .venv/bin
PATCHES := .venv/patches.npy

# Modules are compiled as they are first imported, and the tests start hundreds of processes.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench bench-gpu demo test

demo: .venv/installed
	$(BIN)/tailwise demo --pool demo-pool

# The files run in their own order: sorted by their number of tests, the slowest would come last.
test: .venv/installed-dev .venv/img2dataset/installed .venv/seaweedfs/bin/weed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# PHOTOS is a folder of 1,000 or more JPEGs.
bench: .venv/installed-bench .venv/seaweedfs/bin/weed
	$(if $(PHOTOS),,$(error Name a folder of JPEGs, as in: make bench PHOTOS=photos))
	$(BIN)/python benchmarks/machine.py "$(PHOTOS)"
	$(BIN)/python benchmarks/pipeline.py "$(PHOTOS)"
	$(BIN)/python benchmarks/older_cpu.py "$(PHOTOS)"
	$(BIN)/python benchmarks/cleaning.py "$(PHOTOS)"
	$(BIN)/python benchmarks/patch_vectors.py "$(PHOTOS)" $(PATCHES)
	$(BIN)/python benchmarks/kmeans.py $(PATCHES) --k 8192
	$(BIN)/python benchmarks/gain.py $(PATCHES) --rows 200000 --width 256
	$(BIN)/python benchmarks/shapes.py $(PATCHES)
	$(BIN)/python benchmarks/feeding.py "$(PHOTOS)"
	$(BIN)/python benchmarks/sources.py "$(PHOTOS)"
	$(BIN)/python benchmarks/epoch_order.py
	$(BIN)/python benchmarks/mixing.py
	$(BIN)/python benchmarks/own_columns.py
	if [ -x .venv/seaweedfs/bin/weed ]; then $(BIN)/python benchmarks/s3.py "$(PHOTOS)"; fi

bench-gpu: .venv/installed-bench
	$(if $(PHOTOS),,$(error Name a folder of JPEGs, as in: make bench-gpu PHOTOS=photos))
	$(BIN)/python benchmarks/gpu.py embed "$(PHOTOS)"
	$(BIN)/python benchmarks/patch_vectors.py "$(PHOTOS)" $(PATCHES) --pictures 8800
	$(BIN)/python benchmarks/gpu.py kmeans $(PATCHES)
	$(BIN)/python benchmarks/gpu.py gain $(PATCHES) --rows 500000

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

# It pins old packages, so it gets an environment of its own.
.venv/img2dataset/installed: | $(BIN)/python
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile img2dataset==1.47.0
	touch $@

# The tests' S3 server. Without micromamba, they skip.
.venv/seaweedfs/bin/weed: | $(BIN)/python
	if command -v micromamba; then micromamba create -y -q -p "$(CURDIR)/.venv/seaweedfs" -c conda-forge seaweedfs=4.18; fi

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[$*]'
	touch $@
