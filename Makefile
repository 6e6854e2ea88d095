PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --no-compile --quiet --disable-pip-version-check --constraint constraints.txt
FILE ?= sample:churn
# AutoGluon needs Python 3.13 or older, so the benchmark runs it from an environment of its own.
AUTOGLUON_PYTHON ?= python3.13
export AUTOGLUON_VENV ?= .venv-autogluon
# Compiling every installed file would take most of the install. What is imported is compiled once, when first used.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint bench autogluon screenshots snapshots samples constraints

run: $(VENV)/.installed
	$(BIN)/tenfold $(FILE)

# On 2 cores, the third worker uses the time that the tests of the app spend waiting.
test: $(VENV)/.installed-dev $(VENV)/newest-sklearn
	$(BIN)/pytest --quiet --numprocesses 3 --dist worksteal

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The headline figures, in about 10 minutes. ONLY=all runs the other benchmarks, and ONLY=word those whose names hold it.
bench: $(VENV)/.installed-dev
	$(BIN)/python -m tests.benchmarks $(ONLY)

# After this, `make bench ONLY=automl` compares automatic training with AutoGluon.
autogluon:
	$(AUTOGLUON_PYTHON) -m venv $(AUTOGLUON_VENV)
	$(AUTOGLUON_VENV)/bin/pip install --quiet --disable-pip-version-check \
		'autogluon.tabular[lightgbm,catboost,xgboost,fastai]==1.6.3' 'plum-dispatch<2.6'

screenshots: $(VENV)/.installed-dev
	$(BIN)/python -m tests.snapshots.screenshots

# Records the engine's answers again and redraws the snapshots. Look at them before you commit.
snapshots: $(VENV)/.installed-dev
	rm -rf tests/snapshots/replies
	$(BIN)/pytest --quiet tests/snapshots/test_steps.py --snapshot-update

samples: $(VENV)/.installed
	$(BIN)/python data/generate.py

constraints: $(VENV)/.installed-dev
	{ head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable; } > constraints.new
	mv constraints.new constraints.txt

# One wheel, which a test places first on its path to open every kept model file.
$(VENV)/newest-sklearn: constraints-newest.txt | $(BIN)/pip
	rm -rf $@
	$(BIN)/pip install --no-compile --quiet --disable-pip-version-check --no-deps --target $@ --requirement $<

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	if command -v $(CXX) >/dev/null; then \
		$(INSTALL) fastcluster || echo "Continuing without the optional fastcluster."; \
	fi
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/.installed
