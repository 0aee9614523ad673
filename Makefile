PYTHON ?= python3
MINUTES ?= 30
SEED ?= 0
BIN := .venv/bin
PYTEST := OPENBLAS_NUM_THREADS=1 PYTHONHASHSEED=0 $(BIN)/pytest -q -n auto --dist worksteal
SOURCES := $(shell find api graph ops interp passes verify kernels fuzz -name '*.py' -o -name '*.h' -o -name '*.cpp' -o -name '*.json' \
	-o -name '*.html' -o -name '*.css' -o -name '*.onnxtxt' | sort)
# The editable install links each file, so it is made again whenever the list of files changes.
INSTALLED := .venv/installed-$(firstword $(shell echo $(SOURCES) | cksum))

export ORT_DISABLE_TELEMETRY := 1

.PHONY: install demo test test-fuzz test-gpu lint compiled guard-ops guard-optimize guard-opsets

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]' \
		--config-settings editable_mode=strict
	$(BIN)/python -m compileall -q build/__editable__*
	rm -f .venv/installed-*
	touch $@

demo: install
	$(BIN)/graphcert optimize examples/transformer.onnxtxt build/transformer.onnx --json build/certificate.json

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p graphcert
	$(BIN)/lint-imports

# Once, ahead of the tests' workers.
compiled: install
	$(BIN)/python -c 'from graphcert.interp.compiled.native import machine; machine()'
	$(BIN)/python -c 'from graphcert.verify.elementwise import compiled_sweep; compiled_sweep()'

test: lint compiled
	$(PYTEST) --ignore tests/toolchain --ignore tests/fuzz

# The fuzzer's own tests, and its seeded campaigns on our passes and our prover.
test-fuzz: compiled
	$(PYTEST) tests/fuzz

# Long campaigns against onnxruntime. `make test` runs the first cases of the first two.
guard-ops: install
	OPENBLAS_NUM_THREADS=1 PYTHONHASHSEED=0 $(BIN)/python tests/support/op_sweep.py --minutes $(MINUTES) --seed $(SEED)

guard-optimize: install
	OPENBLAS_NUM_THREADS=1 PYTHONHASHSEED=0 $(BIN)/python tests/support/optimize_guard.py --minutes $(MINUTES) --seed $(SEED)

guard-opsets: install
	OPENBLAS_NUM_THREADS=1 PYTHONHASHSEED=0 $(BIN)/python tests/support/opset_sweep.py --minutes $(MINUTES) --seed $(SEED)

# It needs no GPU: it compiles the kernels for real ones, and drives CuPy's ROCm wheel on a double of ROCm.
test-gpu: install
	PYTHON=$(BIN)/python .ci/toolchain
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxschedchunk 1 tests/toolchain
