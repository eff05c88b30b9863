# Slow things are kept outside the checkout, so that a fresh clone does not compile the AWS SDK again.
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/pcboot
export CARGO_TARGET_DIR ?= $(CACHE)/target
export TOOLS := $(CACHE)/tools
WITH_TOOLS := PATH="$(TOOLS)/bin:$$PATH"

# Always every target of the workspace: a narrower build selects other features, and so rebuilds the SDK.
ALL := --locked --workspace --all-targets

.PHONY: build setup test lint demo packages bench compat soak fuzz

build: setup
	cargo build $(ALL)

setup:
	@scripts/setup

# Tests on the host mostly wait, so many run at once. Guests have the cores to themselves.
test: build
	cargo test $(ALL) -- --skip guest --test-threads 8
	cargo test $(ALL) -- guest --test-threads 1

lint: setup
	@scripts/tools cargo-deny cfn-lint
	cargo fmt --all --check
	cargo clippy $(ALL) -- -D warnings
	$(WITH_TOOLS) cargo deny --locked check licenses bans sources
	$(WITH_TOOLS) cfn-lint packaging/cluster.yaml

# SVG=docs/timeline.svg redraws the README's picture.
demo: build
	@$(CARGO_TARGET_DIR)/debug/demo $(CARGO_TARGET_DIR)/debug/pcboot $(SVG)

NATIVE := $(CARGO_TARGET_DIR)/$(shell uname -m)-unknown-linux-gnu/release/pcboot
shipped-%: setup
	@scripts/tools cargo-zigbuild ziglang
	$(WITH_TOOLS) packaging/compile $*

packages: shipped-x86_64 shipped-aarch64
	@scripts/setup lintian rpm rpmlint
	rm -rf dist
	for arch in x86_64 aarch64; do for format in deb rpm; do \
	    NATIVE=$(NATIVE) packaging/package $$format $$arch $(CARGO_TARGET_DIR)/$$arch-unknown-linux-gnu/release/pcboot dist || exit; \
	done; done
	packaging/check dist

ROUNDS ?= 3
CPUS ?= 2
bench: build shipped-x86_64
	@scripts/setup time
	@scripts/tools aws-cfn-bootstrap
	@$(CARGO_TARGET_DIR)/debug/bench $(NATIVE) $(ROUNDS) $(CPUS) $(PARTS)

# The helpers beside AWS's own. RECORD=1 rewrites the results that `test` compares with.
compat: build
	@scripts/tools aws-cfn-bootstrap
	PCBOOT_ORIGINALS=$(TOOLS)/python2/bin PCBOOT_RECORD=$(RECORD) cargo test $(ALL) -- host::compat --nocapture

# Every kill point and power cut, where `test` takes a seeded sample.
soak: build
	PCBOOT_SOAK=1 cargo test $(ALL) -- guest::killed --nocapture

# Each parser for SECONDS. The stable compiler has no sanitizers, and the parsers have no unsafe code.
SECONDS ?= 60
fuzz: setup
	@scripts/tools cargo-fuzz
	cp Cargo.lock fuzz/
	export $(WITH_TOOLS); for target in $$(cargo fuzz list); do \
	    cargo fuzz run --dev --sanitizer none $$target -- -max_total_time=$(SECONDS) || exit; \
	done
