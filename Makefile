BIN := .venv/bin
UV ?= $(or $(shell command -v uv),.venv-uv/bin/uv)

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/amr-search demo

# Idle OpenMP and OpenBLAS threads would spin on the core that the other test process needs.
test: export OMP_WAIT_POLICY = PASSIVE
test: export OPENBLAS_THREAD_TIMEOUT = 4
test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/peers .venv-autogluon/installed
	$(BIN)/python -m benchmarks $(ONLY)

# Any Python 3 can install uv. `cd /` keeps pyenv from requiring the version in .python-version.
.venv-uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/pip install --quiet uv

# uv finds the Python in .python-version, or downloads it.
.venv/installed: pyproject.toml uv.lock .python-version | $(filter .venv-uv/%,$(UV))
	$(UV) sync --quiet --locked
	touch $@

.venv/peers: .venv/installed
	$(UV) sync --quiet --locked --group bench
	touch $@

# AutoGluon starts a stock Ray if it finds one, so it gets an environment without Ray.
.venv-autogluon/installed: | .venv/installed
	$(UV) venv --quiet --clear .venv-autogluon
	$(UV) pip install --quiet --python .venv-autogluon torch \
		'autogluon.tabular[lightgbm,catboost,xgboost]==1.6.*'
	touch $@
