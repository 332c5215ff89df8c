# Each target sets up its own environment in .venv on first use.
PYTHON ?= python3
VENV ?= .venv
OLDEST_VENV ?= build/oldest
BIN := $(VENV)/bin
INSTALL := -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test oldest lint docs bench matrix scale skill

demo: $(VENV)/.plot
	$(BIN)/python examples/demo.py

PYTEST_ARGS ?= -n auto --maxprocesses 4 --dist loadfile

test: $(VENV)/.test
	$(BIN)/python -m pytest $(PYTEST_ARGS)

# The suite on the lowest versions that pyproject.toml allows; torch stays as in constraints.txt.
oldest: $(OLDEST_VENV)/.oldest
	$(OLDEST_VENV)/bin/python -m pytest $(PYTEST_ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/python -m sphinx --fail-on-warning --quiet docs build/docs

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.headline

matrix: $(VENV)/.bench
	$(BIN)/python -m benchmarks

scale: $(VENV)/.bench
	$(BIN)/python -m benchmarks.scale

skill: $(VENV)/.plot
	$(BIN)/python -m benchmarks.skill

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(addprefix $(VENV)/.,plot test bench dev): $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable ".[$*]"
	touch $@

$(OLDEST_VENV)/.oldest: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	$(PYTHON) .ci/lowest.py > $(@D)/lowest.txt
	$(@D)/bin/python $(INSTALL) -r $(@D)/lowest.txt --editable ".[test]"
	touch $@
