# Needs Python 3.11 or later. Each target sets up .venv first.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run demo ui test lint bench dictionary

run: .venv/.installed
	$(BIN)/dagster asset materialize --select '*' -m poly_pipeline.definitions

demo: .venv/.installed
	$(BIN)/poly-pipeline demo

ui: .venv/.installed .dagster_home/dagster.yaml
	@echo "Dagster warns that ./dagster.yaml is not used. That is harmless: it uses the copy in .dagster_home/."
	DAGSTER_HOME="$(CURDIR)/.dagster_home" $(BIN)/dagster dev -w workspace.yaml

test: .venv/.installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(PYTEST_FLAGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed
	$(BIN)/python -m benchmarks $(ONLY)

dictionary: .venv/.installed
	$(BIN)/python -m poly_pipeline.query.dictionary > docs/data-dictionary.md

.dagster_home/dagster.yaml: dagster.yaml
	mkdir -p .dagster_home
	cp dagster.yaml $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv; this takes a few minutes the first time."
	$(BIN)/pip install --quiet -e '.[test]'
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[dev]'
	touch .venv/.installed $@
