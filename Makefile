# Each environment is a folder under .venv*, made on first use. See docs/contributing.md.
PYTHON ?= python3
TORCH ?= torch==2.13.0
OLDEST_PYTHON ?= python3.10
NEWEST_PYTHON ?= python3.13
PYTEST_FLAGS ?= -n auto --maxprocesses 4 --dist loadfile

BIN = .venv/bin
COLAB_NOTEBOOK = ipython==7.34.0 ipywidgets==7.7.1 ipykernel==6.17.1
QUICK_TESTS = tests/test_architecture.py tests/diagnosis/test_cases.py tests/report/test_docs.py tests/notebook/test_magic.py tests/render \
	tests/diagnosis/test_names.py tests/diagnosis/test_silent.py tests/fix/test_rules.py
DEMO = build/demo.html

# $(call environment,FOLDER,PYTHON,PINS,EXTRAS). Torch goes first, so that the project's open range settles for it.
define environment
	$(2) -m venv $(1)
	$(1)/bin/pip install --quiet $(3)
	$(1)/bin/pip install --quiet $(3) --editable '.[$(4)]'
endef

# $(call test_on,FOLDER,PYTHON,PINS,FLAGS). Each takes gigabytes, so it goes once its tests have passed.
define test_on
	$(call environment,$(1),$(2),$(3),test)
	$(1)/bin/pytest $(PYTEST_FLAGS) --ignore tests/browser $(4)
	rm -rf $(1)
endef

.PHONY: test test-quick lint demo bench screenshot test-device-thread test-ipython7 matrix matrix-oldest matrix-colab matrix-newest
.NOTPARALLEL:

test: .venv/ready
	$(BIN)/pytest $(PYTEST_FLAGS)

test-quick: .venv/ready
	$(BIN)/pytest $(PYTEST_FLAGS) $(QUICK_TESTS)

test-device-thread: .venv/ready
	$(BIN)/pytest $(PYTEST_FLAGS) -p device_thread tests/diagnosis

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

# The tests of the diagnosis use no IPython, and few of those for fixes depend on its release.
test-ipython7:
	$(call test_on,.venv-ipython7,$(PYTHON),$(TORCH) $(COLAB_NOTEBOOK),--ignore tests/diagnosis --ignore tests/fix/test_fixed_cases.py --ignore tests/fix/test_respelled.py)

matrix: matrix-oldest matrix-colab matrix-newest

matrix-oldest:
	$(call test_on,.venv-oldest,$(OLDEST_PYTHON),torch==2.6.0 $(COLAB_NOTEBOOK))

matrix-colab:
	$(call test_on,.venv-colab,$(NEWEST_PYTHON),torch==2.11.0 $(COLAB_NOTEBOOK))

matrix-newest:
	$(call test_on,.venv-newest,$(NEWEST_PYTHON),torch ipython ipywidgets)

.venv-demo/ready: pyproject.toml
	$(call environment,.venv-demo,$(PYTHON),$(TORCH),notebook)
	touch $@

.venv/ready: pyproject.toml
	$(call environment,.venv,$(PYTHON),$(TORCH),dev)
	touch $@
