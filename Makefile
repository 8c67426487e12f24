PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(wildcard segtool/ops/cpu/csrc/*)
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(NATIVE)
EDITABLE := $(BIN)/pip install -q --no-build-isolation -Cbuild-dir=build/dev
SITE = $$($(BIN)/python -c 'import site; print(*site.getsitepackages())')

.PHONY: demo install test test-oldest test-newest lint format asan gpu-check gpu-wheels test-clang test-arm cross-check test-wine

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
		. hypothesis pytest scikit-learn
	PYTHONSAFEPATH=1 build/oldest/env/bin/pytest -q

# The newest Python that conda-forge has, and the newest of every dependency that pip finds for it.
test-newest:
	[ -d build/newest/env ] || micromamba create -qy -p build/newest/env -c conda-forge python pip
	micromamba update -qy -p build/newest/env -c conda-forge python
	build/newest/env/bin/pip install -q --upgrade --upgrade-strategy eager -Cbuild-dir=build/newest/objects \
		'.[bench,fits,heic]' hypothesis pytest scikit-learn
	PYTHONSAFEPATH=1 build/newest/env/bin/pytest -q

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
	PYTHONPATH=build/asan/site:$(SITE) \
		$(BIN)/python -S -P -m pytest -q --capture=sys tests/ops -k 'avx or baseline'

test-clang: .venv/installed-dev
	CXX=$(or $(CLANG),clang++) $(BIN)/pip install -q --no-build-isolation --no-deps --upgrade \
		--target build/clang/site -Cbuild-dir=build/clang/objects -Ccmake.define.SEGTOOL_WERROR=ON .
	PYTHONPATH=build/clang/site:$(SITE) $(BIN)/python -S -P -m pytest -q tests/ops -k 'avx or baseline'

test-arm: .venv/tools
	bash tests/emulate_arm.sh tests/ops -k baseline --hypothesis-profile brief

cross-check: .venv/tools
	bash tests/cross_check.sh

# Left out: what has torch raise in C++ or typer change its environment, on which Wine 8 crashes.
test-wine: cross-check .venv/installed-dev
	bash tests/under_wine.sh $(patsubst %,tests/ops/test_%.py,batch_norm conv integer_conv odds pooling range_coder) \
		$(patsubst %,tests/%,codec config data images inference storage test_api.py test_limits.py test_systems.py) \
		$(patsubst %,tests/cli/test_%.py,codec commands jobs) $(patsubst %,tests/tasks/test_%.py,objects segment) \
		$(patsubst %,tests/training/test_%.py,folders interruption)

# Needs no network: it builds and runs with the packages of $(PYTHON), and the wheels in $(WHEELS).
gpu-check:
	PYTHON=$(PYTHON) WHEELS=$(WHEELS) bash benchmarks/gpu_check.sh $(or $(OUT),build/gpu-check/results)

# All that gpu-check needs besides torch, torchvision and Triton, for the Python of that version.
gpu-wheels:
	$(PYTHON) -m pip download -q --only-binary :all: -d $(or $(WHEELS),build/wheels) \
		$(if $(VERSION),--python-version $(VERSION)) hypothesis nanobind pytest pytest-xdist scikit-build-core \
		cmake ninja $$(sed -n '/^dependencies/,/^]/p' pyproject.toml \
		| grep -oE '[a-z-]+>=[0-9.]+' | grep -v ^torch)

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
