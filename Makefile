PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt

.PHONY: demo test lint designer bench pins

demo: .venv/base  ## Run the penguins example
	$(BIN)/dagy run examples/penguins/flow.yaml

test: .venv/dev  ## Run the quick tests. ALL=1 adds the long ones, and skips any whose server is not installed
	$(BIN)/python -m pytest -q --dist worksteal $(if $(ALL),-n 3,-n 2 -m "not long")

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

designer:  ## Build the web app, which `dagy serve` offers (needs Node.js 20)
	cd web && npm ci --include=dev --ignore-scripts && npm run build

bench: .venv/dev  ## Measure dagy beside its peers
	$(BIN)/python -m benchmarks

pins: $(BIN)/uv  ## Move the pinned versions to the newest releases
	$(BIN)/uv pip compile --quiet --upgrade --all-extras --no-header --no-annotate pyproject.toml -o constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/base: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[all,dev,cdk]'
	touch $@ .venv/base
