# Every target creates .venv by itself. Only Python 3.11+ and make are needed.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt
# The folder with the five robots of the bard paper, for the benchmarks.
ROBOTS ?= ../shared/robots

.PHONY: demo test lint check-wheel bench test-gpu

demo: .venv/.base
	$(BIN)/torchrbd info spined_quadruped
	$(BIN)/torchrbd bench spined_quadruped

test: .venv/.dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

check-wheel: .venv/.dev
	bash .ci/check-wheel

bench: .venv/.dev
	$(BIN)/python benchmarks/core.py $(ROBOTS)
	$(BIN)/python benchmarks/training.py $(ROBOTS)

# This one installs nothing: it runs on the Python that already has a CUDA build of PyTorch.
test-gpu:
	$(PYTHON) -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'No GPU found.')"
	export PYTHONPATH=src TORCHRBD_CACHE_DIR=build/kernels && \
		$(PYTHON) -m pytest tests/gpu && $(PYTHON) benchmarks/gpu.py $(ROBOTS)

.venv/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.dev: .venv/.base
	$(INSTALL) --editable ".[dev]"
	touch $@

include isaaclab.mk
