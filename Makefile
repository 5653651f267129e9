# Each environment is a folder under .venv*, made on first use. See docs/contributing.md.
PYTHON ?= python3
TORCH ?= torch==2.13.0
OLDEST_PYTHON ?= python3.10
NEWEST_PYTHON ?= python3.13
# Many tests wait for a kernel or a browser, so three workers keep two cores busy.
PYTEST_FLAGS ?= -n 3 --dist worksteal

BIN = .venv/bin
COLAB_NOTEBOOK = ipython==7.34.0 ipywidgets==7.7.1 ipykernel==6.17.1
# What those need, and the newer ones in .venv do not.
COLAB_NOTEBOOK_NEEDS = backcall decorator ipython_genutils nest_asyncio pickleshare
WITH_OLD_IPYTHON = PYTHONPATH=$(abspath .venv-ipython7/site-packages)

QUICK_TESTS = tests/test_architecture.py tests/report/test_docs.py tests/notebook/test_magic.py tests/fix/test_rules.py \
	tests/diagnosis/test_cases.py::test_diagnosis_and_unchanged_results tests/diagnosis/test_kinds.py \
	tests/diagnosis/test_names.py tests/render/test_html.py
# Those in which much of our code, or the user's, runs within a backward.
DEVICE_THREAD_TESTS = $(addprefix tests/diagnosis/test_, \
	data_parallel.py features.py keep_going.py related_errors.py silent.py training.py)
# The magics, the sources of cells, the panel, and one of each use of a kernel.
IPYTHON_TESTS = tests/test_compat.py tests/render/test_widget.py tests/diagnosis/test_edited_files.py \
	$(filter-out %/test_example_notebooks.py,$(wildcard tests/notebook/test_*.py)) \
	tests/fix/test_edits.py::test_an_edit_is_in_the_lines_that_the_user_typed \
	tests/verify/test_verdicts.py::test_magics_and_await tests/cli/test_notebooks.py::test_findings_across_cells
DEMO = build/demo.html

# Without cached bytecode, each process that a test starts would compile the whole package.
unexport PYTHONDONTWRITEBYTECODE

# $(call environment,FOLDER,PYTHON,PINS,EXTRAS). Torch goes first, so that the project's open range settles for it.
define environment
	$(2) -m venv $(1)
	$(1)/bin/pip install --quiet $(3)
	$(1)/bin/pip install --quiet $(3) --editable '.[$(4)]'
endef

# $(call test_on,FOLDER,PYTHON,PINS). Each takes gigabytes, so it goes once its tests have passed.
define test_on
	$(call environment,$(1),$(2),$(3),test)
	$(1)/bin/pytest $(PYTEST_FLAGS) --ignore tests/browser
	rm -rf $(1)
endef

.PHONY: test test-quick lint demo bench screenshot test-device-thread test-ipython7 matrix matrix-oldest matrix-colab matrix-newest
.NOTPARALLEL:

test: .venv/ready
	$(BIN)/pytest $(PYTEST_FLAGS)

test-quick: .venv/ready
	$(BIN)/pytest $(PYTEST_FLAGS) $(QUICK_TESTS)

test-device-thread: .venv/ready
	$(BIN)/pytest $(PYTEST_FLAGS) -p device_thread $(DEVICE_THREAD_TESTS)

lint: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	npm install --silent --no-package-lock --no-audit --no-fund
	npm run --silent check

# The notebook holds a bug, so the status to expect is 1.
demo: .venv-demo/ready
	@mkdir -p build && rm -f $(DEMO)
	@.venv-demo/bin/inplace-magic --output $(DEMO) notebooks/gan_critic_steps_too_early.ipynb; test $$? = 1 -a -s $(DEMO)
	@echo "Open $(abspath $(DEMO)) in a browser to explore the graph."

bench: .venv/ready
	$(BIN)/python benchmarks/run.py

screenshot: .venv/ready
	$(BIN)/python scripts/screenshot.py

test-ipython7: .venv/ready .venv-ipython7/ready
	$(WITH_OLD_IPYTHON) $(BIN)/python -c 'import IPython; assert IPython.version_info[0] == 7'
	$(WITH_OLD_IPYTHON) $(BIN)/pytest $(PYTEST_FLAGS) $(IPYTHON_TESTS)

matrix: matrix-oldest matrix-colab matrix-newest

matrix-oldest:
	$(call test_on,.venv-oldest,$(OLDEST_PYTHON),torch==2.6.0 $(COLAB_NOTEBOOK))

matrix-colab:
	$(call test_on,.venv-colab,$(NEWEST_PYTHON),torch==2.11.0 $(COLAB_NOTEBOOK))

matrix-newest:
	$(call test_on,.venv-newest,$(NEWEST_PYTHON),torch ipython ipywidgets)

# Torch warns on import if NumPy is missing.
.venv-demo/ready: pyproject.toml
	$(call environment,.venv-demo,$(PYTHON),$(TORCH) numpy,notebook)
	touch $@

# No environment of its own: these packages go in front of those in .venv.
.venv-ipython7/ready: Makefile | .venv/ready
	$(BIN)/pip install --quiet --upgrade --no-deps --target $(@D)/site-packages $(COLAB_NOTEBOOK) $(COLAB_NOTEBOOK_NEEDS)
	touch $@

.venv/ready: pyproject.toml
	$(call environment,.venv,$(PYTHON),$(TORCH),dev)
	touch $@
