PYTHON ?= python3
BIN := .venv/bin
# Set-up compiles no bytecode, which halves it. Python then caches only what is imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint e2e install-check

demo: .venv/.demo
	$(BIN)/assay demo

test: .venv/.test
	$(BIN)/pytest -q -n 2

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Real models and real servers. Tests skip where .ci/run has not set a server up.
e2e: .venv/.test
	$(BIN)/pytest -q -n 2 -m 'e2e or slow' --durations=15

# The wheel without extras, once with the newest dependencies and once with the lowest allowed.
install-check: .venv/.test
	$(BIN)/pytest -q -n 2 --dist loadgroup -m install tests/install

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Assay needs Python 3.11 or newer. Run: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q --no-compile --disable-pip-version-check -c constraints.txt -e '.[engine]'
	touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q --no-compile --disable-pip-version-check -c constraints.txt -e '.[engine,canary,math,data,ray,sign,dev]'
	touch $@ .venv/.demo
