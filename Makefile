PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo inspect test test-quick lint docs studio bench

demo: $(VENV)/.has-base
	@$(BIN)/python -m graphs.demo

inspect: $(VENV)/.has-server
	@$(BIN)/python -m graphs.example_memory $(ARGS)

test: $(VENV)/.has-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup $(ARGS)

# The logic and one pass through each main path, with no database server or browser. Keep it under 170 s of CPU time.
QUICK := tests/core tests/text tests/analysis tests/recall tests/profile tests/graph tests/released \
	tests/save/test_changes.py tests/store/test_contract.py tests/checkpointers/test_conformance.py tests/test_docstrings.py

test-quick: $(VENV)/.has-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup -k "not (postgres or mysql or mariadb or redis)" $(QUICK) $(ARGS)

docs: $(VENV)/.has-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build $(ARGS)
	@echo "The site is in site/. To read and search it, run: $(BIN)/mkdocs serve"

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

studio: $(VENV)/.has-studio
	LANGGRAPH_CLI_NO_ANALYTICS=1 $(BIN)/langgraph dev $(ARGS)

bench: $(VENV)/.has-bench
	MEM0_TELEMETRY=False $(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

# Each target installs only the extra that it needs, at the versions in constraints.txt.
$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into $(VENV) ..."
	@$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".$(if $(filter base,$*),,[$*])"
	@touch $@
