PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --durations 25
LOWEST := .venv/lowest

.PHONY: quickstart test test-cpu test-pretend test-gpu test-lowest lint setup

quickstart: $(INSTALLED)
	$(BIN)/vqalab run ablations/quickstart.yaml

test: test-cpu test-pretend

test-cpu: $(INSTALLED)
	$(PYTEST) --ignore tests/gpu

# These tests need a Ray that offers pretend GPUs, and so a session of their own.
test-pretend: $(INSTALLED)
	VQALAB_TEST_DEVICE=pretend $(PYTEST) tests/gpu

test-gpu: $(INSTALLED)
	VQALAB_TEST_DEVICE=cuda $(BIN)/pytest tests/gpu

# Wheels only: a release without one for this Python would be compiled, or fail to be.
test-lowest: $(INSTALLED)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --only-binary :all: \
		--requirement pyproject.toml
	PYTHONPATH=platform $(LOWEST)/bin/python -m tests.import_everything

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

setup: $(INSTALLED)

# uv installs torch several times faster than pip. Without bytecode, every worker would compile it.
$(INSTALLED): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--constraint constraints.txt --editable '.[dev]'
	touch $@
