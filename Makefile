PYTHON ?= python3
KILLS ?= 30
BIN := .venv/bin
INSTALLED := .venv/.installed
STUDY := paper1 paper2 paper3 sensitivity tying centring encoder rows official eigengap gap_or_k rate_law last_direction uncertainty fashion exact tuned axes collapse nonlinear gain

.PHONY: help install sweep ui test faults lint wheel bench study

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "  %-8s %s\n", $$1, $$2}' Makefile

install: $(INSTALLED) ## Create .venv, with every extra and development tool

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

sweep: install ## Run the headline sweep over 3 seeds, and write its report
	$(BIN)/python -m lae.train -m k=8,32,64,128 schedule=cosine,constant seed=0,1,2
	$(BIN)/python -m multirun_analysis report
	@echo "To browse the runs: make ui"

ui: install ## Open the MLflow UI
	$(BIN)/python -m lae.ui

test: install ## Run the tests
	$(BIN)/pytest --numprocesses 2 --dist worksteal

faults: install ## Kill a sweep at KILLS=30 random moments, and race four sweeps on a new store 10 times
	$(BIN)/pytest --numprocesses 2 --kills $(KILLS) --races 10 -k "random_moment or start_together"

lint: install ## Check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: install ## Install from a built wheel and from git, and run a sweep with each outside the checkout
	scripts/check_install.sh $(BIN)/python

bench: install ## Time lae beside the baselines; SECTIONS=headline runs just that one
	$(BIN)/python benchmarks/run.py $(SECTIONS)

study: install ## Run every preset, and write their tables and figures into docs/findings.md
	set -e; for preset in $(STUDY); do $(BIN)/python -m lae.train experiment=$$preset; done
	$(BIN)/python scripts/write_findings.py
