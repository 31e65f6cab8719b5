# Each target does its own set-up. It needs Python 3.11 to 3.13, git and make.
PYTHON ?= python3
UV := .tools/uv/bin/uv
BIN := .venv/bin

.PHONY: install demo test test-long lint format test-browser test-daemon test-installed test-maxtext test-jax test-gcp test-k8s test-slurm soak
.PHONY: bench bench-reading bench-overhead bench-sensors bench-report bench-costs bench-billing bench-experiments bench-bisection bench-detectors bench-k8s bench-profiles

install: $(UV)
	@$(UV) sync --quiet --locked --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')"
	@$(BIN)/python -m compileall -q bench_core resources bench_engine bench_assets jobs bench_cli

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet --disable-pip-version-check 'uv>=0.9'

demo: install
	$(BIN)/bench --project . run smoke
	@echo
	@echo "See how a row was made:  $(BIN)/bench explain tiny-gqa/cpu/host/batch=16"
	@echo "Open Dagster's UI:       $(BIN)/bench ui    (at http://127.0.0.1:3000)"

# More workers than a small machine has cores, since many tests wait for a process.
test: install
	$(BIN)/pytest -n 3

test-long: install
	$(BIN)/pytest -m 'long and not gcp' -n 4

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# Needs chromium on PATH.
test-browser: install
	$(BIN)/pytest -m browser -n 2

test-daemon: install
	$(BIN)/pytest -m daemon -n 2

test-installed: install
	$(BIN)/pytest -m installed -n 2

test-maxtext: install
	bash suites/maxtext-cpu/maxtext.sh install
	$(BIN)/pytest -m 'maxtext and not jax'

# It uses MaxText's environment, and needs a quiet machine.
test-jax: install
	$(BIN)/pytest -m jax

# The emulator needs Python 3.13, which uv fetches if pyenv has none. On a busy machine it takes seconds for a statement.
test-gcp: install
	bash tests/gcp/install.sh
	$(BIN)/pytest -m gcp -n 2 --timeout 900

# Needs root on Debian, with micromamba and PostgreSQL. See tests/kubernetes/with-cluster.sh.
test-k8s: install
	bash suites/maxtext-cpu/maxtext.sh install
	bash tests/kubernetes/with-cluster.sh $(BIN)/pytest -m kubernetes -n 3

# Needs root on Debian. See tests/slurm/with-namespaces.sh.
test-slurm: install
	bash suites/maxtext-cpu/maxtext.sh install
	bash tests/slurm/with-namespaces.sh $(BIN)/pytest -m slurm -n 3

# The long form of the fault soak, which `make test-k8s` runs briefly. BENCH_SOAK_SEED chooses other faults.
soak: install
	BENCH_SOAK_CELLS=140 bash tests/kubernetes/with-cluster.sh $(BIN)/pytest -s -m kubernetes tests/kubernetes/test_soak.py

bench: bench-reading bench-overhead bench-sensors bench-report bench-costs bench-billing bench-experiments bench-bisection bench-k8s bench-profiles bench-detectors

bench-reading bench-overhead bench-sensors bench-report bench-costs bench-billing bench-experiments bench-bisection: install
	$(BIN)/python -m benchmarks.$(@:bench-%=%)

# Otava pins its dependencies, so the peers get an environment of their own. Takes about half an hour.
bench-detectors: install
	$(UV) venv --quiet --clear --python $(BIN)/python .tools/peers
	$(UV) pip install --quiet --python .tools/peers/bin/python apache-otava==0.8.0 asv==0.6.6
	OPENBLAS_NUM_THREADS=1 .tools/peers/bin/python -m benchmarks.detectors

# Needs the real traces in $BENCH_REFERENCE_DATA/profiles, 2 GB in the temp folder, and for the peers 16 GB of memory.
bench-profiles: install
	$(UV) venv --quiet --clear --python $(BIN)/python .tools/profilers
	$(UV) pip install --quiet --python .tools/profilers/bin/python xprof==2.24.4 HolisticTraceAnalysis==0.5.0 'pandas<3' jax==0.10.2
	$(BIN)/python -m benchmarks.profiles .tools/profilers/bin/python

bench-k8s: install
	bash tests/kubernetes/with-cluster.sh $(BIN)/python -m benchmarks.following
