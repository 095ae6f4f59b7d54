# Checks against the real Isaac Lab, on a CPU. It pins Python and torch, so it has its own environment.
ISAACLAB_PYTHON ?= python3.12
# Where this is empty, Go2 comes from the example-robot-data package.
GO2_URDF ?=

ISAACLAB_INSTALL := .venv-isaaclab/bin/python -m pip install --no-compile

.PHONY: test-isaaclab

test-isaaclab: .venv-isaaclab/.installed
	GO2_URDF="$(GO2_URDF)" TORCHRBD_CACHE_DIR=build/kernels \
		.venv-isaaclab/bin/python -m pytest tests_isaaclab

# pip cannot resolve isaaclab[importers], so the URDF importer is installed piece by piece.
.venv-isaaclab/.installed: isaaclab.mk
	@$(ISAACLAB_PYTHON) -c "import sys; sys.exit(sys.version_info[:2] != (3, 12))" || \
		{ echo "Isaac Lab needs Python 3.12. Pass its path as ISAACLAB_PYTHON."; exit 1; }
	$(ISAACLAB_PYTHON) -m venv .venv-isaaclab
	$(ISAACLAB_INSTALL) "isaaclab[skrl]==3.0.0" --editable . pytest example-robot-data==6.0.0 \
		numpy-stl tinyobjloader==2.0.0rc13
	$(ISAACLAB_INSTALL) --no-deps isaacsim-asset-isolated==6.2.0.0 isaacsim-robot-schema==6.2.0.0 \
		urdf-usd-converter==0.3.2 mujoco-usd-converter==0.6.1
	touch $@
