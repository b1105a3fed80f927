PYTHON ?= python3
BIN := .venv/bin

.PHONY: install toolchain models demo test test-quick lint docs bench clean

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[all,dev]'
	$(BIN)/python -m compileall -q hdl sim host
	touch $@

toolchain: install
	$(BIN)/systolica toolchain install

# The public models, for the tests and benchmarks. MIRROR=URL takes them from another server.
models: install
	$(BIN)/python -m tests.public_models $(if $(MIRROR),--mirror '$(MIRROR)')

demo: install
	$(BIN)/systolica demo

# Each core has a worker, so numpy's own threads would only spin.
test: toolchain
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -m 'not long' --numprocesses auto --dist worksteal

# A sample of every test file, with no external tool: for use while working.
test-quick: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --quick --numprocesses auto --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The parts of the manual that derive from the source.
docs: install
	$(BIN)/python -m docs.generate

# All benchmarks, or some: make bench BENCH="cycles speed"
bench: toolchain
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks $(BENCH)

clean:
	git clean -fdX build
