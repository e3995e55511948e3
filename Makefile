PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# With UV set to the path of uv, it installs instead of pip, several times as fast.
PIP := $(BIN)/python -m pip install --disable-pip-version-check
INSTALL := $(if $(UV),$(UV) pip install --python $(BIN)/python --compile-bytecode,$(PIP)) --quiet --constraint constraints.txt

.PHONY: demo test test-core lint bench

demo: $(VENV)/.demo
	$(BIN)/python scripts/demo.py
	$(BIN)/python scripts/demo_agent.py

# Hundreds of tests start a process, which would compile the source anew under PYTHONDONTWRITEBYTECODE.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q src bench tests/support
	$(BIN)/python -m pytest -q -n auto --dist worksteal $(ARGS)

# The engine alone, with few dependencies, and the syntax of newer Pythons: for trying another version.
test-core: $(VENV)/.base
	$(INSTALL) langchain-core pytest pytest-timeout pytest-xdist requests
	$(BIN)/python -m pytest -q -n auto --dist worksteal -k 'not postgres' tests/engine tests/newer_python tests/crash/test_stop_anywhere.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m bench $(ARGS)

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "retoma needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.demo $(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	touch $@
