PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test pytest lint wheel reproduce versions docs benchmark

run: .venv/.base
	$(BIN)/bidsim run first_market

test: lint pytest

pytest: .venv/.dev
	$(BIN)/pytest -n auto --dist loadgroup

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds a wheel from the sdist, installs it without extras outside the checkout, and uses it.
wheel:
	PYTHON=$(PYTHON) bash .ci/wheel

# Runs the tests on the lowest and the newest declared dependencies, and on the newest Python that
# conda-forge and numba offer. It needs micromamba. TESTS narrows it, as in TESTS=tests/compiler.
versions: .venv/.dev
	$(BIN)/pip install -q uv
	BIN=$(BIN) bash .ci/versions $(TESTS)

# Checks every claim of the papers, and its control.
reproduce: .venv/.base
	$(BIN)/bidsim reproduce --out build/reproductions

# Rewrites the reference pages that are generated from the code.
docs: .venv/.dev
	$(BIN)/python -m docs.generate

# Rewrites docs/performance.md. Run it on a quiet machine.
benchmark: .venv/.dev
	$(BIN)/pip install -q -e ".[benchmark]"
	$(BIN)/python -m benchmarks

.venv/.base: setup.cfg
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: setup.cfg
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q $(PIP_OPTIONS) -e ".[dev,dask,rl]"
	touch $@ .venv/.base
