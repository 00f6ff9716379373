# Everything sets itself up in .venv. Needs Python 3.11 or newer, make and a C compiler.
PYTHON ?= python3
BIN = .venv/bin
PIP = $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Installs $2 into the environment $1. uv is several times faster, and pip knows the mirrors that pip is set up for.
INSTALL = $(BIN)/uv pip install --quiet --compile-bytecode --python $1/bin/python $2 || \
    $(BIN)/python -m pip --python $1/bin/python install --quiet --disable-pip-version-check $2
IMAGE ?= aliquot:0.1.0
PLATFORMS ?= linux/amd64,linux/arm64
GPU_DEPS ?= aiohttp charset-normalizer click msgspec nvidia-ml-py prometheus-client pyyaml rich pytest cuda-bindings
RESULTS ?= build/gpu
PROTOS = src/aliquot/kube/client/protos
PROTOC = $(BIN)/python -m grpc_tools.protoc --proto_path=$(PROTOS) $(sort $(wildcard $(PROTOS)/*.proto))

run: setup
	$(BIN)/aliquot plan examples/pods --nodes examples/nodes.yaml
	@echo
	$(BIN)/python examples/share_one_gpu.py

# Many tests wait for a simulated GPU, so four at once keep two cores busy.
IN_PARALLEL = -n 4 --dist loadfile --no-loadscope-reorder
test: setup .venv/.test
	$(BIN)/pytest $(or $(ARGS),$(IN_PARALLEL) -m "not slow")

test-slow: setup .venv/.test
	$(BIN)/pytest $(IN_PARALLEL) -m slow

# Needs root on Debian 12. See docs/testing.md.
test-cluster: testbed
	$(MAKE) --no-print-directory -j3 --output-sync $(if $(ARGS),cluster-chosen,cluster-sharing cluster-dra cluster-rest)

testbed: setup .venv/.test .venv/.browser release
	tests/cluster/install.sh
	$(MAKE) --no-print-directory build/image.tar

# The image that the chart's tests run.
IMAGE_SOURCES = $(shell find native src -type f -not -path '*/_native/*' -not -path '*/__pycache__/*')
build/image.tar: Dockerfile .dockerignore constraints.txt pyproject.toml tests/cluster/build_image.sh $(IMAGE_SOURCES)
	tests/cluster/build_image.sh

# They mostly wait, so three parts run at once, each in a sandbox of its own.
CLUSTER_TESTS = $(BIN)/python -m tests.cluster.sandbox $(BIN)/pytest -p no:cacheprovider
REST = $(addprefix tests/cluster/test_, advice.py alerts.py autoscaling.py borrowing.py dashboard_filters.py dashboards.py flow.py flow_site.py gang_kinds.py gangs.py lab_endurance.py migration.py offline.py page.py selftest.py slurm_jobs.py teams.py third_vendor.py waiting.py failover.py faults.py)
DRA = $(sort $(wildcard tests/cluster/test_dra*.py))
RESIZING = $(addprefix tests/cluster/test_, driver_limits.py lab_resize.py resize.py rightsize.py)
cluster-chosen:
	$(CLUSTER_TESTS) tests/cluster $(ARGS)
cluster-sharing:
	$(CLUSTER_TESTS) tests/cluster $(addprefix --ignore=, $(REST) $(DRA) $(RESIZING))
cluster-dra:
	$(CLUSTER_TESTS) $(DRA) $(RESIZING)
cluster-rest:
	$(CLUSTER_TESTS) $(REST)

# Kernels through NVIDIA's compiler, with no GPU. The cuda extra takes 3.4 GB, and an environment of its own.
test-cuda: setup .venv/.cuda
	.venv/cuda/bin/pytest tests/toolkit $(ARGS)

# The limiter's lookups in NVIDIA's own driver libraries, with no GPU. Needs Debian 12 on x86-64, and micromamba.
test-libcuda: setup .venv/.test
	tests/libcuda/install.sh
	$(BIN)/pytest -p no:cacheprovider tests/libcuda $(ARGS)

# From a wheel, an sdist and this repository's last commit, each into a new environment.
test-install: setup .venv/.test
	$(BIN)/pytest -p no:cacheprovider tests/installed $(ARGS)

# Within 8 minutes and offline, with PYTHON as it is, since that is where PyTorch and CuPy are. `make gpu-deps` fetches what it lacks.
test-gpu:
	$(PYTHON) -m tests.gpu.run $(RESULTS) $(ARGS)

gpu-deps:
	$(PYTHON) -m pip install --quiet --upgrade --no-compile --target .gpu-deps --only-binary :all: --constraint constraints.txt \
	    $(if $(GPU_PYTHON),--python-version $(GPU_PYTHON)) $(GPU_DEPS)
	@git ls-files -z --cached --others --exclude-standard | xargs -0 du -cm --apparent-size .gpu-deps | tail -1 | \
	    awk '{ print "The working tree and .gpu-deps take " $$1 " MiB, of at most 64."; exit ($$1 > 64) }'

bench: setup .venv/.kernels
	missed=0; for name in kernels flow overhead detached caps cap_changes advised_caps rightsizing figures exporter packing soft_slices mig scale gangs plan; do \
	    $(BIN)/python -m benchmarks.$$name || missed=1; \
	done; \
	for name in caps cap_changes; do $(BIN)/python -m benchmarks.$$name --cann 9.2 || missed=1; done; \
	exit $$missed

# Needs what test-cluster needs.
bench-cluster: testbed
	missed=0; for name in faults "faults --dra" start_time resize failover rate live_packing; do \
	    $(BIN)/python -m tests.cluster.sandbox $(BIN)/python -m benchmarks.$$name || missed=1; \
	done; exit $$missed

# The limiter for pods, which loads on glibc 2.17 and newer.
release: setup .venv/.release
	for arch in x86_64 aarch64; do \
	    $(MAKE) -s -B -C native CC="$(CURDIR)/$(BIN)/python -m ziglang cc -target $$arch-linux-gnu.2.17" CFLAGS="-O2 -s" \
	        WERROR=-Werror OUT=../dist/$$arch ../dist/$$arch/libaliquot-limiter.so || exit; \
	done

# For both architectures. See docs/install.md.
image: release
	deploy/build-image.sh $(IMAGE) $(PLATFORMS) $(ARGS)

# After a change to the chart or to kube/manifests.py. Needs helm.
chart: setup
	PATH="$$PATH:.venv/testbed/conda/bin" $(BIN)/python deploy/generate.py

C_FILES = $(shell git ls-files '*.c' '*.h')

format: setup .venv/.lint
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_FILES)

# After a change to a .proto file. The result is committed, so that installing Aliquot needs no protoc.
protos: .venv/.lint
	$(PROTOC) --descriptor_set_out=$(PROTOS)/kubelet.binpb

check-protos: .venv/.lint
	@mkdir -p build
	$(PROTOC) --descriptor_set_out=build/kubelet.binpb
	@cmp -s build/kubelet.binpb $(PROTOS)/kubelet.binpb || { echo "kubelet.binpb is stale. Run make protos."; exit 1; }

lint: setup .venv/.lint .venv/.kernels check-protos
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(MAKE) -s -B -C native WERROR=-Werror OUT=../build/lint

# Under PYTHONDONTWRITEBYTECODE, each of the programs that the tests start would compile Aliquot again.
setup: .venv/.installed
	@$(MAKE) -s -C native
	@$(BIN)/python -m compileall -q src tests

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Aliquot needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	@touch $@

.venv/.kernels .venv/.test .venv/.browser .venv/.lint .venv/.release: .venv/.%: .venv/.installed
	$(call INSTALL,.venv,--constraint constraints.txt --editable '.[$*]')
	@touch $@

.venv/.cuda: .venv/.installed constraints-cuda.txt
	$(PYTHON) -m venv --without-pip .venv/cuda
	$(call INSTALL,.venv/cuda,--constraint constraints-cuda.txt --editable '.[cuda]' pytest)
	@touch $@

.PHONY: testbed cluster-chosen cluster-sharing cluster-dra cluster-rest run test test-slow test-cuda test-libcuda test-install test-cluster test-gpu gpu-deps bench bench-cluster release image chart protos check-protos format lint setup
