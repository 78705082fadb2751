BIN := .venv/bin
UV := $(or $(shell command -v uv),build/uv/bin/uv)
SYNC := $(UV) sync --quiet --frozen

.PHONY: install demo test test-fast test-cluster coverage lint hooks lock upgrade docs bench \
	bench-quality

# This runs outside the checkout, where .python-version can't hide the default python3.
build/uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/build/uv"
	build/uv/bin/pip install --quiet uv

install: $(UV)
	$(SYNC)

demo: build/digits.npz $(UV)
	$(SYNC) --no-dev --inexact
	$(BIN)/contraray pretrain $<

build/digits.npz: | $(UV)
	$(SYNC) --no-dev --inexact
	mkdir -p build
	$(BIN)/python -c "import numpy, sklearn.datasets as sets; digits = sets.load_digits(); \
		numpy.savez('$@', images=digits.images / 16, labels=digits.target)"

PARALLEL_PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadfile

test: install
	$(PARALLEL_PYTEST) -m 'not alone'
	$(BIN)/pytest -m alone

test-fast: install
	$(PARALLEL_PYTEST) -m 'not alone and not integration'

test-cluster: install
	$(BIN)/pytest --timeout 3600 tests/long/*.py

coverage: install
	$(PARALLEL_PYTEST) -m 'not alone' --cov --cov-report term --cov-report html:build/coverage/html

lint: install
	$(UV) lock --check
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

hooks: install
	$(BIN)/pre-commit install

upgrade: LOCK_FLAGS := --upgrade
lock upgrade: $(UV)
	$(UV) lock $(LOCK_FLAGS)
	$(SYNC)
	$(BIN)/python jobs/update_versions.py

docs: install
	$(BIN)/python -m contraray.config.reference > docs/settings.md

bench: install
	$(BIN)/python benchmarks/training_speed.py
	$(BIN)/python benchmarks/augmentation_speed.py
	$(BIN)/python benchmarks/fixed_cost.py
	$(BIN)/python benchmarks/loss_speed.py
	$(BIN)/python benchmarks/graph_speed.py
	$(BIN)/python benchmarks/text_speed.py
	$(BIN)/python benchmarks/no_options.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/search_speed.py
	$(BIN)/python benchmarks/embed_speed.py
	$(BIN)/python benchmarks/nearest_speed.py
	$(BIN)/python benchmarks/rerank_speed.py
	$(BIN)/python benchmarks/timings.py

bench-quality: install
	$(BIN)/python benchmarks/quality.py
	$(BIN)/python benchmarks/methods.py
	$(BIN)/python benchmarks/view_quality.py
	$(BIN)/python benchmarks/graph_quality.py
	$(BIN)/python benchmarks/text_quality.py
	$(BIN)/python benchmarks/search_score.py
	$(BIN)/python benchmarks/search_compute.py
	$(BIN)/python benchmarks/labels.py
	$(BIN)/python benchmarks/rerank_quality.py
