PYTHON ?= python3
BIN := .venv/bin

.PHONY: run demo trial test test-released check docs bench faults

run: .venv/.run
	$(BIN)/hap-gateway up --example $(ARGS)

demo: .venv/.run
	$(BIN)/hap-gateway demo

trial: .venv/.run
	$(BIN)/hap-gateway trial run profiles/example.package.json --mandate profiles/desk.mandate.json \
		--out trial $(ARGS) -- $(BIN)/python examples/scripted_agent.py

test: .venv/.dev
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

test-released: .venv/.dev
	tests/released/run-suite 95c22e3 $(ARGS)

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python -m docs.generate

bench: .venv/.dev
	$(BIN)/python -m bench.throughput $(ARGS)

faults: .venv/.dev
	$(BIN)/python -m bench.faults $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.run
