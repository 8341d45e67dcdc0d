PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint wheel

demo: .venv/product
	$(BIN)/mmface train --config=demo
	$(BIN)/mmface generate --model runs/demo --count 32 --out runs/demo/faces --force

test: .venv/tools
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs the wheel outside the checkout, and runs it there.
wheel: .venv/tools
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir "$$away" .; \
	$(PYTHON) -m venv "$$away/env"; \
	"$$away/env/bin/pip" install --quiet --no-compile --constraint requirements.txt "$$away"/*.whl; \
	cd "$$away"; export MMFACE_CACHE="$$away/cache"; \
	env/bin/mmface generate; \
	env/bin/mmface train --config=demo --config.resolution=16 --config.steps=2 \
		--config.penalty_every=1 --config.encoder_pairs=16; \
	env/bin/mmface generate --model runs/demo --out trained

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/product: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint requirements.txt --editable .
	touch $@

.venv/tools: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint requirements.txt --editable ".[dev]"
	touch $@
