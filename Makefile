PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

NATIVE_SOURCES := $(shell find kernels server/native protos -type f) CMakeLists.txt
CXX_FILES = $(shell git ls-files '*.cc' '*.h')

.PHONY: install serve test lint format clean

install: $(VENV)/.built

$(VENV)/.tools: requirements-dev.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	touch $@

$(VENV)/.built: $(VENV)/.tools pyproject.toml $(NATIVE_SOURCES)
	$(BIN)/python -m pip install --quiet --no-build-isolation --editable .
	touch $@

serve: install
	exec $(BIN)/doppio serve --example

test: install
	$(BIN)/python -m pytest

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	.ci/check-executables

format: $(VENV)/.tools
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	$(BIN)/clang-format -i $(CXX_FILES)

clean:
	rm -rf build dist $(VENV)
