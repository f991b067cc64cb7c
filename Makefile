PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint

run: $(VENV)/.run  ## Serve the recorded demo hang
	$(BIN)/fr-exporter demo

test: $(VENV)/.test  ## Run the tests; those whose outside program is missing skip
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/.test  ## ruff, strict mypy and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev,rig]'
	$(BIN)/pip install --quiet --no-deps torchrec==1.8.0
	touch $@ $(VENV)/.run
