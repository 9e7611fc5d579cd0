PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -c constraints.txt

.PHONY: demo test pytest lint parity benchmarks constraints

demo: $(VENV)/.installed
	$(BIN)/cardie --config=demo

test: $(VENV)/.test
	$(MAKE) --no-print-directory -j2 lint pytest

# The tests start many commands, and each would compile the source again if Python may not cache it.
pytest: $(VENV)/.test
	$(BIN)/python -m compileall -q cardie_jax configs
	$(BIN)/pytest -n 2 -q --dist worksteal

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The references need PyTorch, which the product does not: they get an environment of their own.
parity: .venv-parity/.ready
	.venv-parity/bin/pytest -q tests/parity

# Their own pins conflict with ours. Of yolov5, only the model's code is used.
.venv-parity/.ready: setup.py
	$(PYTHON) -m venv .venv-parity
	.venv-parity/bin/pip install -q -e '.[parity]'
	.venv-parity/bin/pip install -q --no-deps yolov5==7.0.14 lpips==0.1.4 pyiqa==0.1.16
	touch $@

benchmarks: $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks $(ROWS)

constraints: $(VENV)/.test
	$(BIN)/uv pip compile -q setup.py --extra test --universal --python-version $(shell cat .python-version) \
		--no-header --no-annotate --upgrade -o constraints.txt

$(VENV)/.installed: setup.py constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q uv
	$(INSTALL) -e .
	touch $@

$(VENV)/.test: $(VENV)/.installed
	$(INSTALL) -e '.[test]'
	touch $@

$(VENV)/.benchmarks: $(VENV)/.installed
	$(BIN)/pip install -q -c constraints.txt -e '.[benchmarks]'
	touch $@

.PHONY: bazel skypilot

bazel: $(VENV)/.test
	bazel test --repo_env=CARDIE_VENV=$(VENV) //...

# SkyPilot brings about a hundred packages: it gets an environment of its own.
skypilot: .venv-skypilot/.ready
	.venv-skypilot/bin/pytest -q --confcutdir=tests/launch tests/launch/skypilot_check.py

.venv-skypilot/.ready:
	$(PYTHON) -m venv .venv-skypilot
	.venv-skypilot/bin/pip install -q --no-compile skypilot==0.15.0 pytest
	touch $@
