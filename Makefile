PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode
# Or every process of a test would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint bench services

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed.")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(INSTALL) --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q brainloop/*/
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

# Temporal's `temporal` must be on the PATH. `make bench ONLY=steps` runs one.
ONLY ?= steps spans replays overview growth pipeline isolation tactics reflex proofs
bench: install .peers/installed .peers-mlflow/installed
	for name in $(ONLY); do PYTHONPATH=. $(BIN)/python benchmarks/$$name.py || exit; done

.peers-mlflow/installed: benchmarks/mlflow.txt
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .peers-mlflow
	$(INSTALL) --python .peers-mlflow/bin/python --requirement $<
	touch $@

.peers/installed: benchmarks/peers.txt
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .peers
	$(INSTALL) --python .peers/bin/python --requirement benchmarks/peers.txt
	touch $@
