# Needs only Python 3.11 or later and make. Everything is installed from wheels into .venv, at pinned versions.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint
install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --only-binary :all: --constraint constraints.txt \
		--editable ".[dev]" --config-settings editable_mode=compat
	touch $@

demo: install
	$(BIN)/pipeline demo --out demo

test: install
	$(BIN)/pytest --numprocesses 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
