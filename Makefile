PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: quickstart test test-gpu lint setup

quickstart: $(INSTALLED)
	$(BIN)/vqalab run ablations/quickstart.yaml

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --durations 25

test-gpu: $(INSTALLED)
	VQALAB_TEST_DEVICE=cuda $(BIN)/pytest tests/gpu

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
