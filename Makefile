PYTHON ?= python3
CASES ?= all
BIN := .venv/bin
# The tests often wait on a cluster, so there is one more worker than a small machine has cores.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist worksteal
IN_MEMORY := tests/unit tests/fake tests/decisions tests/properties tests/recordings
RUN_TOOLS := etcd kubernetes helm pulumi pulumi-kubernetes
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: setup demo renders test-fast test test-long test-exhaustive sweep bench docs lint format lock

setup: .venv/installed
	$(BIN)/gpu-lifecycle tools install --all

demo: .venv/installed
	@$(BIN)/gpu-lifecycle demo $(ARGS)

renders: .venv/installed
	$(BIN)/gpu-lifecycle tools install helm
	$(BIN)/python -m tests.support.renders $(ARGS)

# Of the tools, these tests need only Helm, so their results come before anything is compiled.
test-fast: .venv/installed
	$(BIN)/gpu-lifecycle tools install helm
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not sandbox' $(IN_MEMORY) tests/contract $(ARGS)

test: test-fast
	$(BIN)/gpu-lifecycle tools install $(RUN_TOOLS) helm3 kueue
	$(PYTEST) -m 'not long' $(IN_MEMORY:%=--ignore=%) $(ARGS)

test-long: setup
	$(PYTEST) -m 'long and not exhaustive' $(ARGS)

test-exhaustive: setup
	$(PYTEST) -m exhaustive $(ARGS)

sweep: .venv/installed
	$(BIN)/gpu-lifecycle tools install $(RUN_TOOLS)
	GPU_LIFECYCLE_SWEEP=$(CASES) GPU_LIFECYCLE_SWEEP_FAULTS=$(FAULTS) \
		$(PYTEST) --timeout 0 --dist load tests/sweep/test_sweep.py $(ARGS)

bench: .venv/installed
	$(BIN)/gpu-lifecycle tools install $(RUN_TOOLS)
	$(BIN)/python -m benchmarks.lifecycle $(ARGS)

docs: .venv/installed
	$(BIN)/python -m docgen

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

lock: .venv/installed
	$(BIN)/pip install --quiet uv
	echo '# The lock: exact versions for a checkout. Made from pyproject.toml by `make lock`.' > requirements.new
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate >> requirements.new
	mv requirements.new requirements.txt

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Name one with PYTHON=.")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement requirements.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --editable .
	touch $@
