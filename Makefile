# Every target makes the environment and builds the extension first, where needed.
VENV ?= .venv
BIN := $(VENV)/bin
BUILD := build/$(notdir $(VENV))
INSTALL := $(BIN)/python -m pip install --quiet
PYTHON ?= python3.15

.PHONY: install demo test lint format sanitize bench gpu wheel

install: $(VENV)/.built

demo: install
	$(BIN)/subpool demo

# The workers share the cores, so their idle threads must not spin.
test: install
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror csrc/*

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i csrc/*

# -S skips the .pth files, and so the editable install: the sanitized modules are the ones found.
sanitize: install
	$(INSTALL) --no-build-isolation --no-deps --upgrade --target $(BUILD)-sanitized \
		-Cbuild-dir=$(BUILD)-sanitize -Ccmake.define.SUBPOOL_SANITIZE=ON .
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 \
	PYTHONPATH=$(BUILD)-sanitized:$(BUILD)-sanitized/_subpool_vendor:$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])') \
		$(BIN)/python -S -m pytest -q -s -m 'not unsanitized' tests/test_sampling.py tests/sparse tests/nn \
		tests/ops/test_sparse.py tests/ops/test_dense.py tests/training/test_execution_plan.py

# PARTS picks some of the parts that experiments/speed/__main__.py lists.
bench: install
	$(BIN)/python -W ignore -m experiments.speed $(PARTS)

# Uses the real datasets where SUBPOOL_DATA has them. PARTS picks some of experiments/speed/gpu/.
gpu: install
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no GPU")'
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -n auto --maxprocesses 12 --dist worksteal -k 'cuda or gpu'
	SUBPOOL_BACKEND=triton $(BIN)/python -W ignore -m experiments.speed.gpu $(PARTS)

# libgomp stays out of the wheel, so that the kernels use the OpenMP runtime that torch has loaded.
wheel: | $(BIN)/python
	$(INSTALL) auditwheel patchelf
	rm -rf $(BUILD)-wheel
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir $(BUILD)-wheel .
	PATH="$(abspath $(BIN)):$$PATH" \
		auditwheel repair --exclude libgomp.so.1 --wheel-dir dist $(BUILD)-wheel/*.whl

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.tools: pyproject.toml | $(BIN)/python
	$(INSTALL) --group dev
	touch $@

$(VENV)/.built: $(VENV)/.tools CMakeLists.txt $(wildcard cmake/* csrc/*)
	PATH="$(abspath $(BIN)):$$PATH" \
		$(INSTALL) --no-build-isolation -Cbuild-dir=$(BUILD) -e '.[dask,ogb,xgboost]'
	touch $@
