# PYTHON: the interpreter. By default, the first of python3 and python3.15 that is new enough.
# TORCH_INDEX: where torch's CPU build comes from, on a host with no NVIDIA GPU. Empty skips it.
PYTHON ?=
VENV ?= .venv
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
BIN := $(VENV)/bin
INSTALL := PYTHON="$(PYTHON)" TORCH_INDEX="$(TORCH_INDEX)" bash deploy/install.sh "$(VENV)"

.PHONY: run test test-live lint proto docs bench install

run: install  ## Train the quickstart scenario; ARGS="..." goes to `splitbed run`
	$(BIN)/splitbed run $(ARGS)

test: install  ## Every test that needs no Docker
	$(BIN)/pytest tests --ignore tests/live --numprocesses 2 --dist loadfile $(ARGS)

test-live: install  ## The tests under compose; ADDRESS=HOST:PORT uses a stack that is up
	SPLITBED_ADDRESS=$(ADDRESS) $(BIN)/pytest tests/live $(ARGS)

lint:
	@$(INSTALL) dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: $(VENV)/.proto  ## Regenerate the gRPC code from proto/
	rm -f splitcore/wire/v1/*_pb2*
	PATH="$(abspath $(VENV))/proto/bin:$$PATH" python -m grpc_tools.protoc -Iproto \
		--python_out=. --mypy_out=quiet:. proto/splitcore/wire/v1/*.proto

docs: install  ## Regenerate the scenario reference
	$(BIN)/python -m splitbed.scenarios.schema.docs_page docs/scenarios.md

bench: $(VENV)/.flower  ## Every figure beside its target; ARGS="survey" or "--repeats 1"
	FLOWER_PYTHON=$(VENV)/flower/bin/python $(BIN)/python benchmarks/all.py $(ARGS)

install:  ## Only make the environment; EXTRAS=timm,transformers adds those
	@$(INSTALL) test$(EXTRAS:%=,%)

# Generated code needs a protobuf at least as new as its generator's, so the generator is pinned, in
# an environment of its own.
$(VENV)/.proto: Makefile | install
	$(BIN)/python -m venv --clear $(VENV)/proto
	$(VENV)/proto/bin/pip install --quiet grpcio-tools==1.86.1 mypy-protobuf==5.1.0
	@touch $@

# Flower's pins conflict with ours, so it has its own environment, which borrows our torch.
SITE := -c 'import site; print(site.getsitepackages()[0])'
$(VENV)/.flower: Makefile | install
	$(BIN)/python -m venv --clear $(VENV)/flower
	$(VENV)/flower/bin/pip install --quiet flwr==1.42.0
	$(BIN)/python $(SITE) >"$$($(VENV)/flower/bin/python $(SITE))/splitbed.pth"
	@touch $@
