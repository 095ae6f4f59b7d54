# Every target creates .venv by itself. Only Python 3.10+ and make are needed.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal
ON_THE_STAND_IN := CUDA_VISIBLE_DEVICES=
# The folder with the five robots of the bard paper, for the benchmarks: see docs/performance.md.
ROBOTS ?=

.PHONY: demo test lint docs check-wheel bench test-gpu test-browser

demo: .venv/.base
	$(BIN)/torchrbd info spined_quadruped
	$(BIN)/torchrbd bench spined_quadruped

test: .venv/.dev
	$(BIN)/python $(PYTEST)
	$(ON_THE_STAND_IN) $(BIN)/python $(PYTEST) tests/gpu

# The viewer's page in a headless browser. `make test` skips these tests.
CHROMIUM ?= chromium

test-browser:
	@command -v "$(CHROMIUM)" >/dev/null || { echo "$(CHROMIUM) was not found. Install it, as with" \
		"'apt-get install chromium', or pass CHROMIUM=PATH." >&2; exit 1; }
	$(MAKE) .venv/.browser
	TORCHRBD_CHROMIUM="$$(command -v "$(CHROMIUM)")" $(BIN)/python -m pytest tests/viewer/test_browser.py

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

check-wheel: .venv/.dev
	bash .ci/check-wheel

bench:
	@test -n "$(ROBOTS)" || { echo "Pass ROBOTS=PATH: a URDF file, or a folder such as the one that" \
		"docs/performance.md describes. To time a built-in robot, run 'make demo'." >&2; exit 1; }
	$(MAKE) .venv/.bench
	$(BIN)/python benchmarks/suite $(ROBOTS) --out build/benchmarks

# This one installs nothing: it runs on the Python that already has a CUDA build of PyTorch.
# Without ROBOTS it times the built-in robots. It is stopped before 8 minutes are up.
test-gpu:
	$(PYTHON) -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'No GPU found.')"
	PYTHONPATH=src TORCHRBD_CACHE_DIR=build/kernels timeout --verbose --kill-after=5 465 sh -c \
		'$(PYTHON) -m pytest tests/gpu && $(PYTHON) -u benchmarks/gpu.py $(ROBOTS)'

.venv/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.dev: .venv/.base
	$(INSTALL) --editable ".[dev]"
	touch $@

.venv/.browser: .venv/.dev
	$(INSTALL) playwright
	touch $@

.venv/.bench: .venv/.dev benchmarks/requirements.txt
	$(INSTALL) --requirement benchmarks/requirements.txt
	touch $@

include environments.mk isaaclab.mk
