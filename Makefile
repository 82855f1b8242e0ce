# Needs only Python 3.11 or later and make. Everything is installed from wheels into .venv, at pinned versions.
PYTHON ?= python3
BIN := .venv/bin
LINKS := pipeline/stages pipeline/models pipeline/cache

.PHONY: install demo test lint
install: .venv/installed $(LINKS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --only-binary :all: --constraint constraints.txt --editable ".[dev]"
	touch $@

# mypy, import-linter and editors look for pipeline.models in pipeline/. Building and running need no such links.
$(LINKS):
	ln -s ../$(@F) $@

demo: install
	$(BIN)/pipeline demo --out demo

test: install
	$(BIN)/pytest --numprocesses 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
