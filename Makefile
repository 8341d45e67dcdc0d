PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint

demo: .venv/product
	$(BIN)/mmface train --config=demo
	$(BIN)/mmface generate --model runs/demo --count 32 --out runs/demo/faces --force

test: .venv/tools
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/product: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint requirements.txt --editable .
	touch $@

.venv/tools: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint requirements.txt --editable ".[dev]"
	touch $@
