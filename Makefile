# The target directory is outside the checkout, so that a fresh clone does not compile the AWS SDK again.
export CARGO_TARGET_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/pcboot/target

# Always every target of the workspace: a narrower build selects other features, and so rebuilds the SDK.
ALL := --locked --workspace --all-targets

.PHONY: build setup test lint demo bench soak fuzz

build: setup
	cargo build $(ALL)

setup:
	@scripts/setup

# Tests on the host mostly wait, so many run at once. Guests have the cores to themselves.
test: build
	cargo test $(ALL) -- --skip guest --test-threads 8
	cargo test $(ALL) -- guest --test-threads 1

lint: setup
	cargo fmt --all --check
	cargo clippy $(ALL) -- -D warnings

# SVG=docs/timeline.svg redraws the README's picture.
demo: build
	@$(CARGO_TARGET_DIR)/debug/demo $(CARGO_TARGET_DIR)/debug/pcboot $(SVG)

ROUNDS ?= 3
bench: build
	cargo build --locked --release --bin pcboot
	@$(CARGO_TARGET_DIR)/debug/bench $(CARGO_TARGET_DIR)/release/pcboot $(ROUNDS) $(PARTS)

# Every kill point and power cut, where `test` takes a seeded sample.
soak: build
	PCBOOT_SOAK=1 cargo test $(ALL) -- guest::killed --nocapture

# Each parser for SECONDS. The stable compiler has no sanitizers, and the parsers have no unsafe code.
SECONDS ?= 60
fuzz: setup
	command -v cargo-fuzz >/dev/null || cargo install --locked cargo-fuzz
	cp Cargo.lock fuzz/
	for target in $$(cargo fuzz list); do \
	    cargo fuzz run --dev --sanitizer none $$target -- -max_total_time=$(SECONDS) || exit; \
	done
