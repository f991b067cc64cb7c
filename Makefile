PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CUDA_PYTHON ?= .venv-cuda/bin/python
VERSION ?= $(shell sed -n 's/^torch==//p' requirements-nccl.txt)
PACKAGES := import site; print(site.getsitepackages()[0])

WORKERS ?= 4
# More workers than cores, since a real job mostly sleeps.
PYTEST = $(BIN)/pytest -n $(WORKERS) --dist loadgroup --no-loadscope-reorder

.PHONY: run test-quick test test-all install-torch test-torch test-frameworks test-kubelet test-cuda-build check-gpu check-gpu-emulated lint dashboards rules

run: $(VENV)/.run  ## Serve the recorded demo hang
	$(BIN)/fr-exporter demo

test-quick: $(VENV)/.test  ## The tests that need no torch job or outside server, on fewer random examples
	PROPERTY_EXAMPLES=80 KILL_ROUNDS=60 $(PYTEST) -m "not slow and not wide" $(ARGS)

test: $(VENV)/.test install-torch  ## Those and the slow ones, as in CI; a test whose outside program is missing skips
	KILL_ROUNDS=200 $(PYTEST) -m "not wide" $(ARGS)

test-all: $(VENV)/.frameworks install-torch  ## Those and the wide ones
	$(PYTEST) $(ARGS)

install-torch:  ## The two releases of torch that the tests run on an emulated device
	.ci/install-torch $(VERSION) 2.14.1

test-torch: $(VENV)/.test  ## Every job, fault and backend on one release of torch: VERSION=2.15.0
	.ci/install-torch $(VERSION)
	NOGPU_TORCH=$(VERSION) $(BIN)/pytest tests/nccl/matrix.py tests/nccl/gpu_matrix.py $(ARGS)

test-frameworks: .venv-frameworks/.ready .venv-torchtitan/.ready  ## DeepSpeed on gloo and torchtitan on the emulated device
	.venv-frameworks/bin/pytest tests/frameworks/large_frameworks.py $(ARGS)

test-kubelet: $(VENV)/.test  ## Run the chart's pods under a real kubelet: needs root and containerd
	$(BIN)/pytest tests/deploy/kubelet_run.py $(ARGS)

test-cuda-build: $(VENV)/.test $(filter .venv-cuda/%,$(CUDA_PYTHON:bin/python=.ready))  ## Count events on a CUDA torch: 6 GB, no GPU
	CUDA_PYTHON=$(abspath $(CUDA_PYTHON)) $(BIN)/pytest tests/probe/test_event_counter.py tests/live/cuda_bindings.py $(ARGS)

check-gpu: $(VENV)/.run  ## Check the probe on this machine's GPUs; one is enough
	$(BIN)/python scripts/check_gpu.py --python $(PYTHON) $(ARGS)

check-gpu-emulated: $(VENV)/.run  ## The same checks on one emulated device
	.ci/install-torch $(VERSION)
	NOGPU_TORCH=$(VERSION) NOGPU_DEVICES=1 $(BIN)/python scripts/check_gpu.py --python "../shared/nogpu/run python" $(ARGS)

lint: $(VENV)/.test  ## ruff, strict mypy and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

dashboards: $(VENV)/.test  ## Write grafana/dashboards from the Python beside it
	$(BIN)/python -m grafana

rules: $(VENV)/.test  ## Write the plain rules file and the chart's from the Python in rules/
	$(BIN)/python -m rules

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev,rig]'
	$(BIN)/pip install --quiet --no-deps torchrec==1.8.0
	touch $@ $(VENV)/.run

$(VENV)/.frameworks: $(VENV)/.test
	$(BIN)/pip install --quiet --editable '.[rig,frameworks]'
	touch $@

.venv-frameworks/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-frameworks
	.venv-frameworks/bin/pip install --quiet --editable '.[dev,large-frameworks]'
	touch $@

# It borrows the emulated device's torch.
.venv-torchtitan/.ready: requirements-nccl.txt
	.ci/install-torch $(VERSION)
	$(PYTHON) -m venv .venv-torchtitan
	NOGPU_TORCH=$(VERSION) ../shared/nogpu/run python -c '$(PACKAGES)' > $$(.venv-torchtitan/bin/python -c '$(PACKAGES)')/torch.pth
	PIP_CONSTRAINT=/dev/null .venv-torchtitan/bin/pip install --quiet torchtitan==0.4.0 torch==$(VERSION)
	touch $@

.venv-cuda/.ready:
	$(PYTHON) -m venv .venv-cuda
	.venv-cuda/bin/pip install --quiet torch==2.14.1 nvidia-cuda-crt==13.0.88 nvidia-cuda-cccl==13.0.85
	touch $@
