PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet

.PHONY: install demo test lint bench services

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed.")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(INSTALL) --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/brainloop demo

services: install
	exec $(BIN)/python -m services

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

bench: install .peers/installed
	$(BIN)/python benchmarks/steps.py

.peers/installed: benchmarks/peers.txt
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .peers
	$(INSTALL) --python .peers/bin/python --requirement benchmarks/peers.txt
	touch $@
