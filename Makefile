# uv finds or fetches the Python that .python-version names. Where uv is absent, any python3 installs a copy here.
UV := $(or $(shell command -v uv),.uv/bin/uv)
BIN := .venv/bin

.PHONY: setup demo test test-slow lint

setup: .venv/.installed

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/python -m pip install --quiet uv

.venv/.installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/sgg run experiments/quickstart.yaml --out runs/quickstart

test: setup
	$(BIN)/pytest -m "not slow" --numprocesses 2 --dist loadfile

test-slow: setup
	$(BIN)/pytest -m slow --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
