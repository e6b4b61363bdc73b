PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: run test test-live lint proto bench

run: $(VENV)/.test  ## Train the quickstart scenario; ARGS="..." goes to `splitbed run`
	$(BIN)/splitbed run $(ARGS)

test: $(VENV)/.test  ## Every test that needs no Docker
	$(BIN)/pytest tests --ignore tests/live $(ARGS)

test-live: $(VENV)/.test  ## The tests under compose; ADDRESS=HOST:PORT uses a stack that is up
	SPLITBED_ADDRESS=$(ADDRESS) $(BIN)/pytest tests/live $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: $(VENV)/.proto  ## Regenerate the gRPC code from proto/
	rm -f splitcore/wire/v1/*_pb2*
	PATH="$(abspath $(VENV))/proto/bin:$$PATH" python -m grpc_tools.protoc -Iproto \
		--python_out=. --mypy_out=quiet:. proto/splitcore/wire/v1/*.proto

bench: $(VENV)/.test  ## Time runs against a plain PyTorch loop, and time the planners
	$(BIN)/python benchmarks/against_plain_loop.py $(ARGS)
	$(BIN)/python benchmarks/planning.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.test: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[test]'
	@touch $@

$(VENV)/.dev: $(VENV)/.test
	$(PIP) --editable '.[dev]'
	@touch $@

# Generated code runs on any protobuf at least as new as its generator, so the generator is the
# oldest that pyproject.toml allows, in an environment of its own.
$(VENV)/.proto: | $(BIN)/pip
	$(PYTHON) -m venv $(VENV)/proto
	$(VENV)/proto/bin/pip install --quiet grpcio-tools==1.80.0 mypy-protobuf==5.1.0
	@touch $@
