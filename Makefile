PYTHON ?= python3
BIN := .venv/bin

.PHONY: run demo test test-sweeps test-cluster lint bench lock

run: .venv/installed
	$(BIN)/gridsoak run experiments/quickstart.yaml

# The simulated lab hangs on purpose, so exit code 1 (a finding) is the expected one.
demo: .venv/installed
	$(BIN)/gridsoak run experiments/simulated-lab.yaml --flash; test $$? -eq 1

PYTEST := $(BIN)/pytest -n 3 --dist loadgroup

test: lint
	$(PYTEST) -m "not sweeps" --ignore tests/cluster

test-sweeps: .venv/installed-dev .venv-old-pytest/installed
	GRIDSOAK_OLD_PYTEST_PYTHON=$(CURDIR)/.venv-old-pytest/bin/python $(PYTEST) -m sweeps --ignore tests/cluster

test-cluster: .venv/installed-dev
	$(PYTEST) tests/cluster

# Over an hour on two cores, which should be otherwise idle. GNU parallel is compared where it is installed.
bench: .venv/installed-bench
	status=0; for name in latency overhead encryption scale report week trend catalogue search together suites isolate chance truth gpu gpu_attempt gpu_memory gpu_all_reduce chaos; do $(BIN)/python -m benchmarks.$$name || status=1; done; exit $$status

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q gridsoak orchestrator workloads
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv/installed-bench: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	touch $@

# The oldest pytest that the plug-in is for, with nothing of gridsoak beside it.
.venv-old-pytest/installed:
	$(PYTHON) -m venv .venv-old-pytest
	.venv-old-pytest/bin/pip install --quiet pytest==7.0.1 pluggy==1.0.0
	touch $@

# Pins what .venv holds now. "+cpu" is dropped, so that each machine takes its own build of torch.
lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt

-include tests/ttnn/ttnn.mk
-include tests/wormhole/wormhole.mk
