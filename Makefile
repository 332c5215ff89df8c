# Each target sets up its own environment in .venv on first use.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test lint docs bench matrix scale skill

demo: $(VENV)/.plot
	$(BIN)/python examples/demo.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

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
	$(PIP) --editable ".[$*]"
	touch $@
