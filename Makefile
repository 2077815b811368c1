PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint wheel

demo: .venv/.has-base
	$(BIN)/foretree demo

test: .venv/.has-test
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Install the wheel as a user would, away from the checkout and with no extras, and run it there.
wheel: | $(BIN)/python
	rm -rf dist
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(PYTHON) -m venv "$$away/env"; cd "$$away"; unset PYTHONPATH; \
	env/bin/python -m pip install --quiet --no-compile "$(CURDIR)"/dist/foretree-*.whl; \
	env/bin/foretree demo; \
	env/bin/foretree reproduce pixels --scheduler tcp://127.0.0.1:0 2>&1 \
		| grep -F 'pip install "dask[distributed]'

.venv/.has-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
