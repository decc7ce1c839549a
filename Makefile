PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# A folder of the public corpora. Without it, the tests that read them are skipped.
CORPORA ?=
PYTEST := $(BIN)/pytest -q $(if $(CORPORA),--corpora=$(CORPORA))

.PHONY: demo test test-slow lint bench gpu

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(VENV)/installed
	$(BIN)/python recipes/demo.py

test: $(VENV)/installed
	$(PYTEST) -n 2 -m 'not slow'

test-slow: $(VENV)/installed
	$(PYTEST) -n 2 --dist loadgroup -m slow

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/installed
	$(BIN)/python -m benchmarks.chain --threads 1
	$(if $(CORPORA),$(BIN)/python -m benchmarks.training --corpora=$(CORPORA),@echo 'Whole runs need CORPORA=FOLDER.')

# It installs nothing: PYTHON must have torch with CUDA, transformers, numba and pytest.
gpu:
	@$(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("make gpu needs an NVIDIA GPU, and torch finds none.")'
	HF_HUB_OFFLINE=1 $(PYTHON) -m pytest -q -m 'gpu and not slow' tests/gpu tests/kernels; status=$$?; \
	HF_HUB_OFFLINE=1 $(PYTHON) -m benchmarks.gpu && exit $$status
