PYTHON ?= python3
VENV ?= .venv
# PyPI's torch for Linux brings gigabytes of CUDA. For a GPU, give TORCH_INDEX=https://pypi.org/simple.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
BIN := $(VENV)/bin

.PHONY: train test test-slow test-windows test-arm lint

train: $(VENV)/.installed
	$(BIN)/python train.py $(ARGS)

# The tests start Python many times, which is much quicker if it may keep its bytecode.
test: $(VENV)/.test-installed
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -q -n 2 --dist loadfile -m "not slow" $(ARGS)

test-slow: $(VENV)/.test-installed
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -q -n 2 -m slow $(ARGS)

# These two set up a Python of their own. docs/platforms.md says what they need.
test-windows:
	.ci/windows $(ARGS)

test-arm:
	.ci/arm $(ARGS)

lint: $(VENV)/.test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.installed: requirements.txt pyproject.toml
	$(BIN)/python .ci/supported.py 2>/dev/null || { $(PYTHON) .ci/supported.py && $(PYTHON) -m venv --clear $(VENV); }
	$(BIN)/python -m pip --version >/dev/null 2>&1 || $(PYTHON) -m venv --clear $(VENV)
ifeq ($(shell uname),Linux)
	$(BIN)/python -m pip install -q --no-deps --retries 1 --index-url $(TORCH_INDEX) $(shell grep ^torch requirements.txt)
endif
	$(BIN)/python -m pip install -q -r requirements.txt
	touch $@

$(VENV)/.test-installed: $(VENV)/.installed
	$(BIN)/python -m pip install -q -e ".[test]"
	touch $@
