PYTHON ?= python3
BIN := .venv/bin
NEWEST := .venv/newest

.PHONY: demo test test-all test-install test-newest test-windows fuzz lint bench sweep

demo: .venv/installed
	$(BIN)/einloom demo

test: .venv/installed-dev
	$(BIN)/python -m pytest -q -n auto --dist worksteal

test-all: .venv/installed-dev
	$(BIN)/python -m pytest -q -n auto --dist worksteal --exhaustive

fuzz: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m fuzz $(if $(SEEDS),--seeds $(SEEDS)) \
		$(if $(KINDS),--kinds '$(KINDS)') $(if $(JOBS),--jobs $(JOBS)) $(if $(LOG),--log '$(LOG)')

test-install:
	PYTHONPATH=tests $(PYTHON) -m helpers.installations

# What depends most on the version of Python or NumPy: tracing, rewriting and the native entry.
NEWEST_TESTS := platforms/test_newer_pythons.py platforms/test_systems.py \
	backends/cpu/runtime/test_entry.py frontends/script/test_printing.py \
	$(patsubst %,frontends/numpy/test_%.py,jit capture mistakes stored_numbers scalar_loops)

test-newest: $(NEWEST)/installed
	$(NEWEST)/bin/python -m pytest -q -n auto $(addprefix tests/,$(NEWEST_TESTS))

test-windows:
	PYTHONPATH=tests $(PYTHON) -m helpers.wine build/windows $(TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ROWS)

sweep: .venv/installed-bench
	$(BIN)/python -m benchmarks.sweep $(CALLS) $(if $(SEED),--seed $(SEED))

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[dev]"
	$(BIN)/python -m compileall -q src tests/helpers tests/fuzz
	touch $@

# The newest that docs/platforms.md lists.
$(NEWEST)/installed: pyproject.toml
	rm -rf $(NEWEST)
	micromamba create -qy -p $(abspath $(NEWEST)) -c conda-forge 'python=3.15.*=*_cp315' pip
	$(NEWEST)/bin/python -m pip install -q --no-compile --only-binary :all: -e ".[bfloat16]" \
		'numpy==2.6.*' 'scipy==1.18.*' pytest pytest-xdist
	touch $@

# One peer at a time: the benchmarks name any that this machine can't install.
.venv/installed-bench: benchmarks/peers.txt .venv/installed
	for peer in $$(cat $<); do $(BIN)/pip install -q "$$peer" || true; done
	touch $@
