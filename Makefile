PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The torch release that the tests ran with. `make TORCH=torch` takes the newest.
TORCH ?= torch==2.13.0

.PHONY: demo test test-all gpu lint

demo: $(VENV)/.installed
	$(BIN)/cs-lightning fit --config grpo_twopass.yaml --config demo.yaml --trainer.default_root_dir runs/demo $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 -m "not slow" $(ARGS)

test-all: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 $(ARGS)

# Every GPU test and benchmark. SWIFT is the Python of an environment with ms-swift, if there is one.
gpu: $(VENV)/.installed-dev
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'no CUDA device'"
	$(BIN)/python -m pytest -m gpu
	for name in grpo "grpo --ragged" dpo sft; do \
	  $(BIN)/python -m benchmarks $$name --shape 7b $(if $(SWIFT),--swift-python $(SWIFT)) || exit; done
	$(BIN)/python -m benchmarks transcribe --shape 7b

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'Python 3.11 or later is needed; set PYTHON=')"
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
