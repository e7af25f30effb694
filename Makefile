PYTHON ?= python3
TOOLS ?= .tools
BIN := .venv/bin
RUNTIME := .venv/runtime
DEVELOPMENT := .venv/development
# These tests drive whole deployments: through a browser, through the manual's commands, or by killing processes.
SYSTEM_TESTS := tests/test_tutorial.py tests/page tests/deploy tests/test_docs.py \
	tests/api/test_operations.py tests/api/test_processes.py tests/api/test_schema.py tests/registry/test_log_replicas.py

.PHONY: demo serve test test-system test-ray lint wheel pins images gpu-check install tools

demo: $(RUNTIME)
	$(BIN)/quadcal demo $(ARGS)

serve: $(RUNTIME)
	$(BIN)/quadcal serve $(ARGS)

# The tests start many processes, which would otherwise each take every core, and each compile the source.
# They often wait for those processes, so three of them at once keep two cores busy.
test: SELECTION := $(addprefix --ignore=,$(SYSTEM_TESTS))
test-system: SELECTION := $(SYSTEM_TESTS)
test test-system: $(DEVELOPMENT)
	$(BIN)/python -m compileall -q app
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder \
		--ignore tests/deploy/test_ray.py $(SELECTION) $(ARGS)

# Ray's own health checks fail on a busy machine, so its tests run alone.
test-ray: $(DEVELOPMENT)
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest tests/deploy/test_ray.py $(ARGS)

lint: $(DEVELOPMENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	PATH="$(abspath $(or $(TEST_TOOLS),$(TOOLS)))/bin:$$PATH" biome ci --error-on-warnings

wheel: $(DEVELOPMENT)
	$(BIN)/python -m tests.installed

# It asks the package index, which the other tests do not need.
pins: $(DEVELOPMENT)
	$(BIN)/pytest tests/pins.py $(ARGS)

# It needs a Docker engine, or else buildah, debootstrap, iproute2 and root. See docs/deployment.md.
images: $(DEVELOPMENT)
	REQUIRE_TEST_TOOLS=1 $(BIN)/pytest --capture=no --exitfirst tests/images/check.py $(ARGS)

gpu-check: $(DEVELOPMENT)
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

install: $(DEVELOPMENT)

# Biome, which checks the page's JavaScript, and the servers that some tests run. Without those servers, and Chromium,
# such tests are skipped.
tools:
	micromamba create --yes --quiet --prefix $(abspath $(TOOLS)) --channel conda-forge \
		'biome=2.4' docker-compose kustomize llama.cpp nginx openssl postgresql 'seaweedfs>=4.18'

$(RUNTIME): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "QuadCal needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -c constraints.txt -e .
	touch $@

$(DEVELOPMENT): $(RUNTIME)
	$(BIN)/python -m pip install -c constraints.txt -e '.[dev]'
	touch $@
