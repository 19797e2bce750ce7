PYTHON ?= python3
BROKER ?= kafka
SINK ?= sqlite
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
BIN := $(VENV)/bin
# Most of a test's time is spent waiting for a broker, so there can be more workers than cores.
PYTEST := $(BIN)/pytest --numprocesses=6 --dist=loadgroup
PURE_TESTS := tests/formats/test_fast_path.py tests/sinks/parquet/test_holding.py
KERNEL := kernel/Cargo.toml kernel/hatch_build.py $(wildcard kernel/src/*.rs)
# Even where a container engine answers. `test-containers` makes its own choice.
export HEADRACE_TEST_BACKEND := process

.PHONY: demo demo-cdc test test-unit test-long test-install test-containers test-ray test-oldest chaos soak simulation lint lint-kernel test-pure fuzz docs site bench servers

## Ingest real flights, with a kill -9 half way. BROKER=kafka|pulsar|nats|memory SINK=sqlite|delta|iceberg
demo: $(VENV)/installed
	-@scripts/system-packages $(BROKER)
	@$(BIN)/python -m examples.demo $(BROKER) --sink $(SINK)

## Replicate a busy PostgreSQL through Debezium into PostgreSQL and SQLite, while Headrace and Connect are killed
demo-cdc: $(VENV)/installed
	@scripts/system-packages kafka postgres
	@$(BIN)/python -m examples.cdc

## The unit tests, and the integration tests on real servers
test: servers
	$(PYTEST) -m "not long and not ray"

## Only the tests that need no server
test-unit: $(VENV)/installed
	$(BIN)/pytest --numprocesses=4 --dist=worksteal tests examples --ignore=examples/fastapi_service --ignore=examples/django_service

## The tests of what the kernel would do, without it
test-pure: $(VENV)/installed
	HEADRACE_KERNEL=off $(BIN)/pytest --numprocesses=2 -m "not long and not ray" $(PURE_TESTS)

## The tests that take minutes each
test-long: servers
	$(PYTEST) -m long

## Each extra alone, from a wheel and a git URL, with and without Rust; the tutorial in a clean environment
test-install: servers
	$(BIN)/pytest integration_tests/test_install.py integration_tests/test_extras.py

## The tests again, with each dependency at its lower bound
test-oldest: build/oldest.txt
	$(MAKE) test VENV=.venvs/oldest CONSTRAINTS=$<

## The conformance suite and a short fault run, with the servers in containers
test-containers: servers
	docker/test

## A two-node Ray cluster, in a network namespace that has only loopback
test-ray: servers
	@scripts/system-packages ray
	scripts/isolated $(BIN)/pytest -m ray

## Faults on real servers, until the runs on file add up to the target. CHAOS='--minutes 30' stops earlier
chaos: servers
	$(BIN)/python -m chaos $(CHAOS)

## Half an hour under load, in which nothing may grow
soak: servers
	$(BIN)/python -m chaos.soak

## The production code on a virtual clock
simulation: $(VENV)/installed
	$(BIN)/python -m tests.simulation --seeds 100000

lint: site
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

## rustfmt and clippy
lint-kernel:
	@scripts/system-packages rust
	cd kernel && rustfmt --check --edition=2024 src/lib.rs fuzz/parsers.rs
	cd kernel && PYO3_BUILD_EXTENSION_MODULE=1 PYO3_NO_PYTHON=1 cargo clippy --quiet --release -- --deny=warnings

## An hour of libFuzzer on the kernel's parsers
fuzz: $(VENV)/installed
	kernel/fuzz/run -max_total_time=3600

## The pages of docs/reference that are generated from the code
docs: $(VENV)/installed
	$(BIN)/python -m scripts.manual

## The manual as a site, in build/site. A broken link or anchor fails it.
site: $(VENV)/installed
	$(BIN)/mkdocs build

## Headrace and its rivals, in turns. Run nothing else meanwhile.
bench: servers
	$(BIN)/python -m benchmarks

# Fetched here, so that a slow download does not count against a test's time-out.
servers: $(VENV)/installed
	@scripts/system-packages kafka pulsar postgres pgbouncer
	@$(BIN)/python -m scripts.fetch_servers
	@# As an installed wheel is, even where Python is told to write no bytecode.
	@$(BIN)/python -m compileall -q headrace headrace_kernel checkpoint connectors

$(VENV)/installed: pyproject.toml $(CONSTRAINTS) examples/headrace-ndjson/pyproject.toml $(KERNEL)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable '.[dev]' --editable examples/headrace-ndjson
	@touch $@

build/oldest.txt: pyproject.toml scripts/oldest.py
	@mkdir -p build
	$(PYTHON) scripts/oldest.py > $@
