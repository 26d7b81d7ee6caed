PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-lowest lint bench-setup

demo: .venv/.core
	$(BIN)/distspace demo

test: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Each "name>=version" that the package requires becomes "name==version.*".
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\(.*\)",/\1==\2.*/p' pyproject.toml > .venv-lowest/pins
	.venv-lowest/bin/python -m pip install --quiet --constraint .venv-lowest/pins ".[dev]"
	.venv-lowest/bin/pytest -q -n 2 --dist worksteal

bench-setup: .venv/.bench

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
