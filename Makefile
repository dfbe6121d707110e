PYTHON ?= python3
BIN := .venv/bin
UV := $(or $(shell command -v uv),.uv/bin/uv)
OWN_UV := $(filter .uv/%,$(UV))
# Named after the version, so that a .venv of another Python is replaced.
VENV := .venv/python-$(shell cat .python-version)
# Without bytecode, the first start would have to compile torch.
INSTALL := "$(UV)" pip install --python .venv --compile-bytecode
# A file's tests stay in one process, as they share its servers.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: run test test-quick lint

run: .venv/installed
	$(BIN)/geoshot serve $(ARGS)

test: .venv/installed-dev
	$(PYTEST) $(ARGS)

test-quick: .venv/installed-dev
	$(PYTEST) -m "not slow" $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=typing $(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# From outside the clone, where pyenv does not insist on the Python that is yet to be fetched.
.uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install uv

# uv finds or downloads the Python that .python-version names.
$(VENV): | $(OWN_UV)
	"$(UV)" venv --clear --seed .venv
	@touch $@

.venv/installed: pyproject.toml $(VENV) | $(OWN_UV)
	$(INSTALL) -e .
	@touch $@

.venv/installed-dev: pyproject.toml $(VENV) | $(OWN_UV)
	$(INSTALL) -e '.[dev]'
	@touch $@ .venv/installed
