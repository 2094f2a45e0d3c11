PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all test-install fuzz lint bench sweep

demo: .venv/installed
	$(BIN)/einloom demo

test: .venv/installed-dev
	$(BIN)/python -m pytest -q -n auto

test-all: .venv/installed-dev
	$(BIN)/python -m pytest -q -n auto --exhaustive

fuzz: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m fuzz $(if $(SEEDS),--seeds $(SEEDS)) \
		$(if $(KINDS),--kinds '$(KINDS)') $(if $(JOBS),--jobs $(JOBS)) $(if $(LOG),--log '$(LOG)')

test-install:
	PYTHONPATH=tests $(PYTHON) -m helpers.installations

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
	$(BIN)/python -m compileall -q src
	touch $@

# One peer at a time: the benchmarks name any that this machine can't install.
.venv/installed-bench: benchmarks/peers.txt .venv/installed
	for peer in $$(cat $<); do $(BIN)/pip install -q "$$peer" || true; done
	touch $@
