PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint browser namespaces

demo: .venv/installed
	$(BIN)/hanse demo --out runs/demo

test: .venv/installed browser namespaces
	$(BIN)/pytest -n 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch==2.13.0 --editable '.[dev]'
	touch $@

# The report's tests drive Chromium: the system's if there is one, else Debian's, else Playwright's.
browser: .venv/installed
	@command -v chromium >/dev/null \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium >/dev/null; } \
		|| $(BIN)/playwright install chromium

# One test puts each party in a network namespace. It skips without root and iproute2.
namespaces:
	@command -v ip >/dev/null || [ "$$(id -u)" != 0 ] \
		|| { apt-get update -qq && apt-get install -y -qq iproute2 >/dev/null; } || true
