# Python is needed only to test and benchmark; its tools live in the user's cache.
VENV := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/millrace-build/venv
export PATH := $(VENV)/bin:$(PATH)

.PHONY: build dist demo test test-install test-kubernetes test-scale chaos soak lint bench setup servers

build: setup
	cargo build --release --locked

dist: build
	scripts/dist.sh target/release/millrace dist

demo: setup
	scripts/demo.sh

test: setup servers $(VENV)/installed
	cargo test --workspace --locked
	cargo build --workspace --bins --locked
	integration-tests/chaos/run.py --build target/debug --seed 1 --if-possible

chaos: build
	integration-tests/chaos/run.py --faults $(or $(FAULTS),200) $(if $(SEED),--seed $(SEED))

test-install: build
	scripts/test-install.sh "$$(scripts/dist.sh target/release/millrace dist)"

test-scale: setup
	cargo test --release --workspace --locked --test processes -- --ignored sixteen_task_managers

# Starts a node of its own. docs/kubernetes.md says how FLAGS names another cluster.
test-kubernetes: build
	integration-tests/kubernetes/scenario.py $(FLAGS)

lint: setup $(VENV)/installed
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy

# Takes over two hours, nearly all of it Flink's. Needs a JDK 17.
bench: build servers $(VENV)/installed
	benchmarks/race_compiled.py
	benchmarks/race_operators.py
	benchmarks/spill.py
	benchmarks/race_sql.py
	benchmarks/race_width.py
	benchmarks/scaling.py
	benchmarks/latency.py
	benchmarks/race_large.py
	benchmarks/formats.py
	benchmarks/growth.py
	benchmarks/logs.py
	benchmarks/startup.py
	benchmarks/failover.py
	benchmarks/failover.py --megabytes 1000 --runs 1 --no-flink
	benchmarks/databases.py
	benchmarks/metrics_cost.py
	benchmarks/backpressure.py

soak: build
	benchmarks/soak.py

setup:
	@scripts/setup.sh

servers:
	@scripts/install-servers.sh

$(VENV)/installed: scripts/requirements.txt
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	touch $@
