# Each target sets up .venv first, with the first Python that Dagster runs on: 3.11 to 3.14.
FITS := -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))'
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name $(FITS) 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin

.PHONY: run demo demo-ui explore ui test test-slow test-live lint bench dictionary

run: .venv/.installed
	$(BIN)/dagster asset materialize --select '*' -m poly_pipeline.definitions

demo: .venv/.installed
	$(BIN)/poly-pipeline demo

demo-ui: .venv/.installed
	$(BIN)/poly-pipeline demo --ui

explore: .venv/.installed-explore
	test -f demo-data/lake/manifest.json || $(BIN)/poly-pipeline demo
	$(BIN)/poly-pipeline explore -d demo-data

ui: .venv/.installed .dagster_home/dagster.yaml
	@echo "Dagster warns that ./dagster.yaml is not used. That is harmless: it uses the copy in .dagster_home/."
	DAGSTER_HOME="$(CURDIR)/.dagster_home" $(BIN)/dagster dev -w workspace.yaml

test: .venv/.installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(PYTEST_FLAGS)

test-slow: .venv/.installed
	$(MAKE) test PYTEST_FLAGS="--very-slow -m 'slow or very_slow'"

test-live: .venv/.installed
	$(BIN)/pytest poly_pipeline_tests/live --live -rP

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed
	$(BIN)/python -m benchmarks $(ONLY)

dictionary: .venv/.installed
	$(BIN)/python -m poly_pipeline.answers.sql.dictionary > docs/data-dictionary.md

.dagster_home/dagster.yaml: dagster.yaml
	mkdir -p .dagster_home
	cp dagster.yaml $@

$(BIN)/pip:
	@$(or $(PYTHON),false) $(FITS) || { echo "Python 3.11 to 3.14 is needed. Install one, or name it: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv; this takes a few minutes the first time."
	$(BIN)/pip install --quiet -e '.[test]'
	touch $@

.venv/.installed-explore: .venv/.installed
	$(BIN)/pip install --quiet -e '.[explore]'
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile -e '.[dev]'
	touch .venv/.installed $@
