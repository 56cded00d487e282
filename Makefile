PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Files run in the order of their names, which starts the long ones in tests/flows early.
PYTEST := $(BIN)/python -m pytest --numprocesses logical --maxprocesses 4 \
  --dist loadfile --no-loadscope-reorder

# Without cached bytecode, each process that a test starts would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint format bench install-check check-pins

demo: $(VENV)/.base
	$(BIN)/shardmill demo

test: $(VENV)/.dev
	$(PYTEST) $(PYTEST_FLAGS)

quick: $(VENV)/.dev
	$(PYTEST) --quick $(PYTEST_FLAGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: $(VENV)/.bench
	for job in publish imagenet load evaluation growth gil duplicates packed; do \
	  $(BIN)/python benchmarks/$$job.py $(if $(PHOTOS),--photos "$(PHOTOS)") || exit; done
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/many_images.py
	$(BIN)/python benchmarks/logs.py
	$(BIN)/python benchmarks/vocabularies.py
	$(BIN)/python benchmarks/scale.py

install-check: $(VENV)/.dev
	bash .ci/install-check $(BIN)

check-pins: $(VENV)/.dev
	bash .ci/check-pins $(BIN)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "shardmill needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing shardmill into $(VENV), which takes a few minutes the first time"
	$(INSTALL) --editable .
	@touch $@

# torchvision is kept apart: a build that does not match torch's would stop transformers importing.
$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing shardmill and its test tools into $(VENV), which takes a few minutes"
	$(INSTALL) --editable ".[dev]"
	$(INSTALL) --no-deps --upgrade --target $(VENV)/vision torchvision timm
	@touch $@ $(VENV)/.base

# DALI's own list of dependencies would add its GPU decoders, and hold `packaging` back.
$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) --editable ".[dev,bench]"
	$(INSTALL) --no-deps litdata nvidia-dali-cuda120 nvidia-nvimgcodec-cu12 \
	  nvidia-libnvcomp-cu12 libcst makefun nvtx
	@touch $@
