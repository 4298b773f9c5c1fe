# `make demo`, `make test` and `make dist` install what they need, and say so first.

TARGET := $(or $(CARGO_TARGET_DIR),target)
VENV := $(TARGET)/venv
DIST_VENV := $(TARGET)/dist-venv
# Tests use nft and depmod, which need no root but are not on a user's PATH.
export PATH := $(PATH):/usr/sbin

.PHONY: demo dist test fuzz soak sanitize test-aarch64 check-macos lint test-rust test-mpi test-pytorch setup-aarch64 setup-demo setup-dist setup-test
.NOTPARALLEL:

demo: setup-demo
	cargo build --locked --release --package tagwire-cli
	cargo build --locked --release --package tagwire-mpi-examples --example halo
	@examples/mpi/demo $(TARGET)/release/tagwire $(TARGET)/release/examples/halo

dist: setup-dist $(DIST_VENV)/ready
	scripts/dist $(DIST_VENV) $(TARGET)

test: lint test-rust test-mpi test-pytorch

lint: setup-test $(VENV)/ready
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --features tagwire-fuzz/targets -- -D warnings
	scripts/check-dependencies
	cargo package --locked --allow-dirty --quiet --package tagwire
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

# The command and the MPI examples are tested as users run them, by test-mpi.
test-rust: setup-test
	cargo test --locked --workspace --exclude tagwire-cli --exclude tagwire-mpi-examples

test-mpi: setup-test $(VENV)/ready
	$(VENV)/bin/pytest tests/mpi

test-pytorch: setup-test $(VENV)/ready
	scripts/test-pytorch $(VENV) $(TARGET)

# Ten minutes for each target, or FUZZ_SECONDS.
fuzz: setup-demo
	fuzz/run

# Needs 10 GiB of memory, and half an hour.
SOAK_SECONDS ?= 1200
SOAK := cargo test --locked --profile soak --test conformance -- --nocapture
soak: setup-test
	SIM_SEEDS=10000 $(SOAK) simulation::
	$(SOAK) --ignored --test-threads 1 soak::
	SOAK_SECONDS=$(SOAK_SECONDS) $(SOAK) soak::churn

sanitize: setup-test
	scripts/sanitize

test-aarch64: setup-aarch64
	scripts/cross aarch64

# Like test-aarch64, it has rustup fetch another standard library.
check-macos:
	scripts/cross macos

setup-aarch64 setup-demo setup-dist setup-test: setup-%:
	@scripts/setup $*

$(VENV)/ready: tests/requirements.txt | setup-test
$(DIST_VENV)/ready: scripts/requirements-dist.txt | setup-dist
$(VENV)/ready $(DIST_VENV)/ready:
	@echo "Installing with pip, into $(@D):" $$(grep -v '^#' $<)
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	@touch $@
