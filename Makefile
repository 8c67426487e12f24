PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(wildcard segtool/ops/cpu/csrc/*)
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(NATIVE)
EDITABLE := $(BIN)/pip install -q --no-build-isolation -Cbuild-dir=build/dev

.PHONY: demo install test test-oldest lint format asan gpu-check

demo: install
	rm -rf runs/demo
	mkdir -p runs/demo/pictures
	cp $(filter-out %/chelsea.png %.md,$(wildcard sample_images/*)) runs/demo/pictures
	$(BIN)/segtool train runs/demo/pictures --out runs/demo --minutes 1
	$(BIN)/segtool reconstruct sample_images/chelsea.png --model runs/demo \
		--out runs/demo/chelsea.png --compare
	$(BIN)/segtool bench layers --model runs/demo --image sample_images/chelsea.png

install: .venv/installed

test: lint
	$(BIN)/pytest -q

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# Every dependency at the lowest version that pyproject.toml allows, in an environment of its own.
test-oldest:
	$(PYTHON) -m venv build/oldest/env
	sed -n '/^dependencies/,/^dev/p' pyproject.toml | grep -oE '[a-z-]+>=[0-9.]+' | sed 's/>=/==/' \
		> build/oldest/versions.txt
	build/oldest/env/bin/pip install -q -Cbuild-dir=build/oldest/objects -r build/oldest/versions.txt \
		. hypothesis pytest scikit-image scikit-learn
	PYTHONSAFEPATH=1 build/oldest/env/bin/pytest -q

format: .venv/installed-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE)

# -S keeps the editable install from shadowing the instrumented one.
asan: .venv/installed-dev
	$(BIN)/pip install -q --no-build-isolation --no-deps --upgrade --target build/asan/site \
		-Cbuild-dir=build/asan/objects -Ccmake.define.SEGTOOL_ASAN=ON .
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 \
	PYTHONPATH=build/asan/site:$$($(BIN)/python -c 'import site; print(*site.getsitepackages())') \
		$(BIN)/python -S -P -m pytest -q --capture=sys tests/ops -k 'avx or baseline'

# Needs no network: it builds and runs with the packages that $(PYTHON) already has.
gpu-check:
	PYTHON=$(PYTHON) bash benchmarks/gpu_check.sh $(or $(OUT),build/gpu-check/results)

.venv/tools:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q 'scikit-build-core>=0.11' 'nanobind>=2.5' cmake ninja
	touch $@

.venv/installed: $(BUILD_INPUTS) .venv/tools
	@echo "Installing torch and building the kernels: a few minutes the first time."
	PATH="$(CURDIR)/$(BIN):$$PATH" $(EDITABLE) -Ccmake.define.SEGTOOL_WERROR=OFF -e .
	touch $@

.venv/installed-dev: $(BUILD_INPUTS) .venv/tools
	PATH="$(CURDIR)/$(BIN):$$PATH" $(EDITABLE) -Ccmake.define.SEGTOOL_WERROR=ON -e '.[dev]'
	touch $@ .venv/installed
