# The tests in other environments, each in a folder of its own. They are no part of .ci/run.
.PHONY: test-oldest test-newest test-llvmlite test-arm

# The tests that kernels are right, for environments where the whole suite would say little more.
KERNEL_TESTS := tests/compiler tests/algorithms/test_against_pinocchio.py \
	tests/api/test_gradients.py tests/api/test_fuse_operations.py tests/api/test_loops.py \
	tests/api/test_lookups.py

# The oldest supported versions. PyPI has no CPU build of torch 2.7 for Linux, so it needs micromamba.
# The manual's site is built only with the versions in constraints.txt.
MICROMAMBA ?= micromamba
OLDEST := CONDA_PREFIX=$(CURDIR)/.venv-oldest .venv-oldest/bin/python

test-oldest: .venv-oldest/.installed
	$(OLDEST) $(PYTEST) --deselect tests/test_docs.py::test_the_built_site
	$(ON_THE_STAND_IN) $(OLDEST) $(PYTEST) tests/gpu

# Pinocchio's wheels ask for NumPy 2 but run on 1.26, so that goes in last.
.venv-oldest/.installed: pyproject.toml environments.mk
	rm -rf .venv-oldest
	$(MICROMAMBA) create --yes --quiet --prefix $(CURDIR)/.venv-oldest --channel conda-forge \
		python=3.10 pytorch-cpu=2.7.0 pip
	$(OLDEST) -m pip install --editable ".[dev]" llvmlite==0.46.0 cuda-bindings==12.8.0 pin==4.1.0
	$(OLDEST) -m pip install --no-deps numpy==1.26.4
	touch $@

# The newest release of everything. On Linux that is a CUDA build of torch, of several gigabytes.
NEWEST_PYTHON ?= python3.13

test-newest: .venv-newest/.installed
	.venv-newest/bin/python $(PYTEST) --deselect tests/test_docs.py::test_the_built_site
	$(ON_THE_STAND_IN) .venv-newest/bin/python $(PYTEST) tests/gpu

.venv-newest/.installed: pyproject.toml
	$(NEWEST_PYTHON) -m venv .venv-newest
	.venv-newest/bin/python -m pip install --no-compile --upgrade torch --editable ".[dev]"
	touch $@

# One llvmlite for each older LLVM: 14 (Isaac Sim 5), 15 and 20. It shadows the one in .venv.
LLVMLITE ?= 0.42.0 0.44.0 0.45.1

test-llvmlite: .venv/.dev
	for version in $(LLVMLITE); do \
		export PYTHONPATH=$(CURDIR)/build/llvmlite/$$version && \
		$(BIN)/python -m pip install --upgrade --no-deps --target $$PYTHONPATH llvmlite==$$version && \
		$(BIN)/python $(PYTEST) $(KERNEL_TESTS) && \
		$(ON_THE_STAND_IN) $(BIN)/python $(PYTEST) tests/gpu || exit 1; \
	done

# aarch64 under emulation, on a Debian host with the packages qemu-user-static and mmdebstrap.
# QEMU hides from a process that it was forked and ignores a request for huge pages, so two tests
# cannot pass there. The 68 example robots are left out for time.
ARM := $(CURDIR)/.venv-arm

test-arm: .venv-arm/.installed
	PYTHONPATH=$(CURDIR)/src $(ARM)/bin/python $(PYTEST) -o faulthandler_timeout=1800 \
		$(KERNEL_TESTS) --ignore tests/compiler/test_ptxas.py \
		-k "not (fork-then-import or huge_pages or example_robot_data)"

# bin/python is a script that calls itself Python, so that the tests' subprocesses are emulated too.
.venv-arm/.installed: environments.mk
	@command -v qemu-aarch64-static >/dev/null && command -v mmdebstrap >/dev/null || \
		{ echo "Install the packages qemu-user-static and mmdebstrap." >&2; exit 1; }
	rm -rf $(ARM) && mkdir -p $(ARM)/bin
	mmdebstrap --variant=extract --architectures=arm64 --include=python3,libstdc++6,libgomp1 bookworm $(ARM)/root
	$(PYTHON) -m pip install --target $(ARM)/lib/python3.11/site-packages --python-version 3.11 \
		--only-binary :all: $(foreach n,2014 _2_26 _2_27 _2_28,--platform manylinux$(n)_aarch64) \
		torch==2.9.1 numpy llvmlite charset-normalizer platformdirs typer rich pin==4.1.0 pytest pytest-xdist
	echo "home = $(ARM)/root/usr/bin" > $(ARM)/pyvenv.cfg
	printf '#!/bin/sh\nexec qemu-aarch64-static -cpu neoverse-n1 -L %s -0 "$$0" %s "$$@"\n' \
		$(ARM)/root $(ARM)/root/usr/bin/python3.11 > $(ARM)/bin/python
	chmod +x $(ARM)/bin/python
	touch $@
