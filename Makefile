PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: run test test-live lint proto docs bench

run: $(VENV)/.test  ## Train the quickstart scenario; ARGS="..." goes to `splitbed run`
	$(BIN)/splitbed run $(ARGS)

test: $(VENV)/.test  ## Every test that needs no Docker
	$(BIN)/pytest tests --ignore tests/live --numprocesses 2 --dist loadfile $(ARGS)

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

docs: $(VENV)/.test  ## Regenerate the scenario reference
	$(BIN)/python -m splitbed.reference.page docs/scenarios.md

bench: $(VENV)/.flower  ## Every figure beside its target; ARGS="survey" or "--repeats 1"
	FLOWER_PYTHON=$(VENV)/flower/bin/python $(BIN)/python benchmarks/all.py $(ARGS)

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

# Flower's pins conflict with ours, so it has its own environment, which borrows our torch.
SITE := -c 'import site; print(site.getsitepackages()[0])'
$(VENV)/.flower: $(VENV)/.test
	$(PYTHON) -m venv $(VENV)/flower
	$(VENV)/flower/bin/pip install --quiet flwr==1.42.0
	$(BIN)/python $(SITE) >"$$($(VENV)/flower/bin/python $(SITE))/splitbed.pth"
	@touch $@
