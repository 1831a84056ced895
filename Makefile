.PHONY: build dev-build demo dist lint test test-all test-aarch64 bench scoreboard

STAGE = scripts/stage
NODE_TEST = node --test --test-reporter=spec
CHECKERS = target/python-checkers/bin
PYTHON_FILES = python e2e/programs/python

files = $(1:%=e2e/%.test.js)
# These measure time, so nothing runs beside them.
TIMED = $(call files,attach cpu findings recorder)
UNTIMED = $(filter-out $(TIMED),$(wildcard e2e/*.test.js))
# These run twice: on a data folder, and on PostgreSQL and S3.
API = $(call files,access catalogue migrations operations service services symbol-service uploads)

# These two run the end-to-end tests on the programs in target/$(1).
e2e_on_fleet = E2E_PROFILE=$(1) $(STAGE) "end to end, PostgreSQL and S3" \
	node e2e/on-fleet.js $(NODE_TEST) --test-concurrency=3 $(API)
define e2e
E2E_PROFILE=$(1) $(STAGE) "end to end, timed" $(NODE_TEST) --test-concurrency=1 $(TIMED)
E2E_PROFILE=$(1) $(STAGE) "end to end, untimed" $(NODE_TEST) --test-concurrency=3 $(UNTIMED)
endef

build:
	scripts/setup build
	$(STAGE) "release build" cargo build --release --locked

# With --examples, of which there are none, the dependencies get the features that the unit tests need, and compile once.
dev-build:
	scripts/setup build
	$(STAGE) "development build" cargo build --locked --bins --examples

demo: build
	scripts/demo

dist:
	scripts/setup dist
	scripts/dist target/dist x86_64
	scripts/dist target/dist aarch64

# The workspace includes the fuzz targets. Without default features they are checked, and libFuzzer is not built.
# pt-inspect needs its feature back.
lint: dev-build
	scripts/setup test
	$(STAGE) rustfmt cargo fmt --all --check
	$(STAGE) clippy cargo clippy --locked --workspace --all-targets --no-default-features \
		--features memtrace-pt/inspect -- -D warnings
	$(STAGE) "clippy, aarch64" scripts/lint-aarch64
	$(STAGE) imports node scripts/check-imports.js
	$(STAGE) prettier npx prettier --check web e2e/*.js e2e/aarch64/*.js e2e/slow e2e/support bench/*.js bench/scoreboard scripts eslint.config.js
	$(STAGE) eslint npx eslint --max-warnings 0 .
	$(STAGE) "types of the API" npm run --silent api-types
	$(STAGE) "tsc, page" npx tsc --checkJs
	$(STAGE) "tsc, scripts" npx tsc --project scripts
	$(STAGE) "tsc, scoreboard" npx tsc --project bench
	$(STAGE) "ruff, format" $(CHECKERS)/ruff format --check $(PYTHON_FILES)
	$(STAGE) ruff $(CHECKERS)/ruff check $(PYTHON_FILES)
	$(STAGE) mypy $(CHECKERS)/mypy --strict --cache-dir target/mypy python

# The tests on PostgreSQL and S3 mostly wait, so the unit tests compile meanwhile.
test: dev-build
	scripts/setup test
	$(STAGE) "unit tests' build, beside PostgreSQL and S3" nice -n 19 cargo test --locked --no-run & \
		$(call e2e_on_fleet,debug) && wait $$!
	$(STAGE) "unit tests, Rust" cargo test --locked
	$(STAGE) "unit tests, scripts" $(NODE_TEST) scripts/imports/*.test.js bench/*.test.js
	$(call e2e,debug)

# Also the end-to-end tests on the release build, and the slow checks that rarely break.
test-all: test build
	scripts/setup test-all
	$(call e2e,release)
	$(call e2e_on_fleet,release)
	$(STAGE) "slow checks" $(NODE_TEST) --test-concurrency=1 e2e/slow/*.test.js
	$(STAGE) "slow checks, PostgreSQL and S3" node e2e/on-fleet.js $(NODE_TEST) e2e/slow/openapi.test.js

# The tests run the packaged programs under emulation, and read their traces with this machine's.
test-aarch64: build
	scripts/setup test-aarch64
	e2e/aarch64/install
	$(STAGE) "release build, aarch64" scripts/static-cargo aarch64 build --release --locked
	$(STAGE) "end to end, aarch64" e2e/aarch64/run

bench: build
	scripts/setup bench
	node bench/overhead.js
	node bench/draining.js
	node bench/analysis.js
	node bench/scale.js
	node bench/functions.js
	node bench/holders.js
	node bench/python.js
	node bench/viewer.js
	node bench/sampling.js
	node bench/decoding.js
	node bench/service.js
	node bench/load.js
	node bench/continuous.js
	node bench/fleet.js

scoreboard: build
	scripts/setup scoreboard
	node bench/scoreboard.js
