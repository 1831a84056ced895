.PHONY: build demo dist test lint bench

files = $(1:%=e2e/%.test.js)
NODE_TEST = node --test --test-reporter=spec
# These measure time, or replace the programs for a while, so nothing runs beside them.
ALONE = $(call files,attach cpu findings heap-sample recorder shipping)
# These run twice: on a data folder, and on PostgreSQL and S3.
API = $(call files,access catalogue openapi operations service symbol-service uploads)

build:
	scripts/setup build
	cargo build --release --locked

demo: build
	scripts/demo

dist: build
	scripts/dist

# Everything runs on the release build, so that the dependencies compile once.
test: build
	scripts/setup test
	cargo test --release --locked
	$(NODE_TEST) --test-concurrency=1 $(ALONE)
	$(NODE_TEST) --test-concurrency=3 $(filter-out $(ALONE),$(wildcard e2e/*.test.js))
	node e2e/on-fleet.js $(NODE_TEST) --test-concurrency=3 $(API)

lint: build
	scripts/setup test
	cargo fmt --all --check
	cargo clippy --release --locked --all-targets -- -D warnings
	npx prettier --check web e2e/*.js e2e/support bench/*.js eslint.config.js
	npx eslint --max-warnings 0 .
	npx tsc --checkJs

bench: build
	scripts/setup test
	node bench/overhead.js
	node bench/analysis.js
	node bench/scale.js
	node bench/viewer.js
	node bench/sampling.js
	node bench/decoding.js
	node bench/service.js
