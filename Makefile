PYTHON ?= python3
BIN := .venv/bin
SLOW_SERVERS ?= .tools
# Set-up compiles no bytecode, which halves it. Python then caches only what is imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint e2e slow-servers install-check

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

# SGLang and vLLM on a CPU, which CI has no time for. SLOW_SERVERS holds their environments, sglang/ and vllm/.
# Both open a port on every interface, so they run in a network of their own.
slow-servers: .venv/.test
	@command -v bwrap >/dev/null || [ -x .tools/conda/bin/bwrap ] || \
	  { echo "This needs bubblewrap. Install it, or run: bash .ci/install-servers" >&2; exit 1; }
	bash .ci/install-slow-servers "$(abspath $(SLOW_SERVERS))"
	PATH="$$PATH:.tools/conda/bin" ASSAY_TEST_SLOW_SERVERS="$(abspath $(SLOW_SERVERS))" \
	  bwrap --dev-bind / / --unshare-net --die-with-parent \
	  $(BIN)/pytest -q -m e2e --durations=10 tests/servers/test_sglang.py tests/servers/test_vllm.py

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
