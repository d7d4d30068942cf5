# Each target sets up what it needs: Debian or Ubuntu packages, and Python packages in build/venv.

define HELP
make               build libtutti.so and the tutti program in build/release
make demo          show each collective on four ranks, then time all_reduce
make install       install under PREFIX, which is $(PREFIX)
make test          run every test; test-cpp, test-python, test-torch and test-frameworks run a part
make test-torch-all  run every PyTorch test on torch 2.7.1 and 2.14.1, then the suite that ships with torch
make test-frameworks-all  run every framework's test, on PyPI's newest torch
make test-torch-cuda-build  compile and link the PyTorch backend against PyPI's CUDA build of torch
make launchers     install Open MPI, MPICH and Slurm, without which their tests are skipped
make lint          check the layers, formatting, Python types and clang-tidy's rules
make format        format all code
make test-asan     run the C++ tests under AddressSanitizer and UndefinedBehaviorSanitizer, with Clang
make test-tsan     run the C++ tests that use threads under ThreadSanitizer, with Clang
make test-fuzz     run each fuzzer for a few seconds, with Clang
make test-aarch64  cross-compile for 64-bit Arm, and run the kernel and shared-memory tests under QEMU
make test-rdma     run the fabric transport on verbs, with Soft-RoCE in QEMU; x86-64 Debian only
make wheel         build the sdist and a manylinux wheel in build/wheel/dist; needs micromamba
make test-wheel    run the demo and Trainer from that wheel, in a root with glibc 2.28 and no compiler
make test-sdist    install from the sdist and from a git URL, and run the demo from each
make gpu-tests     build the tests for a real GPU into build/gpu, which can be carried to another machine
make test-gpu      run them, with no network
make clean         remove build/
endef

PREFIX ?= /usr/local
CMAKE_FLAGS ?=
# A compiler can take a gigabyte, so many cores with little memory must not all be used.
JOBS ?= $(shell awk -v cpus=$$(nproc) '/MemTotal/ { n = int($$2 / 1e6) + 1; print n < cpus ? n : cpus }' /proc/meminfo)

BUILD := build/release
TARGETS := tutti tutti_program tutti_extras
VENV := build/venv
TORCH := build/torch-2.14.1
OLDEST_TORCH := build/torch-2.7.1
FRAMEWORKS := build/frameworks
CUDA_TORCH := build/cuda-torch-2.16.0
TORCH_LIBRARIES := c10 torch_cpu torch_python
RELEASED := tests/install/released_symbols.txt
BUILD_PACKAGES := g++ cmake ninja-build pkg-config libssl-dev libfmt-dev libhwy-dev nlohmann-json3-dev libcli11-dev
OPTIONAL_PACKAGES := libhwloc-dev libfabric-dev
TEST_PACKAGES := $(BUILD_PACKAGES) $(OPTIONAL_PACKAGES) libgmock-dev librapidcheck-dev python3-dev python3-venv git \
  iproute2 nftables unzip valgrind
LAUNCHER_PACKAGES := openmpi-bin mpich libpmix-dev slurmctld slurmd slurm-client
CLANG_PACKAGES := clang libclang-rt-dev
REQUIREMENTS := tests/requirements.txt
# pip compiles nothing in advance, so Python must keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

NEED := tools/install_packages.sh
CONFIGURE = cmake -S . -G Ninja --log-level=WARNING -DTUTTI_PRECOMPILE_HEADERS=ON $(CMAKE_FLAGS)
WITH_TESTS := -DTUTTI_BUILD_TESTS=ON -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python
CTEST := ctest --output-on-failure --no-tests=error --timeout 600
TORCH_PYTEST = TUTTI_TEST_BUILD=$(BUILD) PYTHONPATH=$(abspath $(BUILD))/python TORCH_EXTENSIONS_DIR=$(BUILD)/torch \
  $(1)/bin/python -m pytest -q --durations=5 $(PYTEST_FLAGS)
SOURCES = $(shell find include src cli bindings tests bench examples -type f -regex '.*\.\(c\|h\|cpp\|hpp\|cuh?\)')

.PHONY: launchers all help demo install test test-cpp test-python test-build lint format test-asan test-tsan test-aarch64 \
  gpu-tests test-gpu test-rdma test-fuzz test-torch test-torch-all test-torch-cuda-build \
  test-frameworks test-frameworks-all wheel test-wheel test-sdist test-packages clang-packages build-asan build-tsan record-symbols clean
.NOTPARALLEL:

all:
	@$(NEED) $(BUILD_PACKAGES)
	$(CONFIGURE) -B $(BUILD)
	cmake --build $(BUILD) -j $(JOBS) --target $(TARGETS)

help:
	@$(info $(HELP)):

demo: TARGETS := tutti_program
demo: all
	$(BUILD)/bin/tutti demo

install: all
	@tools/install_tutti.sh $(BUILD) "$(PREFIX)"

# For a release: from now on, a test fails if one of the library's present functions goes missing.
record-symbols: all
	nm --dynamic --defined-only $(BUILD)/lib/libtutti.so | awk '$$2 == "T" { print $$3 }' | \
	  LC_ALL=C sort -u -o $(RELEASED) $(RELEASED) -

clean:
	rm -rf build

# ---- Tests ----

test-packages:
	@$(NEED) $(TEST_PACKAGES)

clang-packages: test-packages
	@$(NEED) $(CLANG_PACKAGES)

# Not part of `make test`, because Slurm's packages bring system services with them.
launchers:
	@$(NEED) $(LAUNCHER_PACKAGES)

$(VENV)/installed: $(REQUIREMENTS) | test-packages
	@echo "Installing in $(VENV):" $$(sed 's/#.*//' $(REQUIREMENTS))
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --no-compile -r $(REQUIREMENTS)
	@touch $@

test: test-cpp test-python test-torch test-frameworks

test-build: $(VENV)/installed
	$(CONFIGURE) -B $(BUILD) $(WITH_TESTS)
	cmake --build $(BUILD) -j $(JOBS)

test-cpp: test-build
	$(CTEST) --test-dir $(BUILD) -j $(JOBS)

# Unpacked, because installing it would start a server. Without apt, the tests that need it are skipped.
PROMTOOL := build/prometheus/usr/bin/promtool
$(PROMTOOL): | test-packages
	-mkdir -p build/prometheus && cd build/prometheus && apt-get -qq download prometheus && dpkg -x prometheus_*.deb .

# torch's folder is on PATH for torchrun, which is tested as a launcher.
test-python: test-build $(TORCH)/installed $(PROMTOOL)
	PATH="$$PATH:$(abspath $(TORCH))/bin" TUTTI_TEST_BUILD=$(BUILD) PYTHONPATH=$(abspath $(BUILD))/python \
	  $(VENV)/bin/python -m pytest -q --durations=5 --ignore=tests/torch --ignore=tests/frameworks $(PYTEST_FLAGS)

# The tests that need Tutti's Python extension run on the oldest torch, which gets the Python that it is built for.
$(TORCH)/installed: PYTHON := >=3.11
$(OLDEST_TORCH)/installed: PYTHON = =$(shell python3 -c 'import sys; print(*sys.version_info[:2], sep=".")')
build/torch-%/installed: | test-packages
	@tools/install_torch.sh $* $(@D) "$(PYTHON)"
	@touch $@

$(TORCH)/suite-installed: $(TORCH)/installed
	$(TORCH)/bin/python -m pip install --quiet expecttest
	@touch $@

test-torch: test-build $(TORCH)/suite-installed $(OLDEST_TORCH)/installed
	$(call TORCH_PYTEST,$(TORCH)) tests/torch -m "not long"
	$(call TORCH_PYTEST,$(OLDEST_TORCH)) tests/torch -m short
	$(call TORCH_PYTEST,$(TORCH)) tests/torch/upstream_suite.py

test-torch-all: test-build $(TORCH)/suite-installed $(OLDEST_TORCH)/installed
	$(call TORCH_PYTEST,$(TORCH)) tests/torch
	$(call TORCH_PYTEST,$(OLDEST_TORCH)) tests/torch
	$(call TORCH_PYTEST,$(TORCH)) tests/torch/upstream_suite.py

$(TORCH)/trainer-installed: tests/frameworks/requirements-trainer.txt $(TORCH)/installed
	$(TORCH)/bin/python -m pip install --quiet --no-compile -r $<
	@touch $@

$(FRAMEWORKS)/installed: tests/frameworks/requirements-all.txt | test-packages
	python3 -m venv $(FRAMEWORKS)
	$(FRAMEWORKS)/bin/pip install --quiet --no-compile -r $<
	@touch $@

# The oldest torch makes its backends in another way than the newer ones do.
test-frameworks: test-build $(TORCH)/trainer-installed $(OLDEST_TORCH)/installed
	$(call TORCH_PYTEST,$(TORCH)) tests/frameworks -k "replace or trainer"
	$(call TORCH_PYTEST,$(OLDEST_TORCH)) tests/frameworks -k every_way
	$(call TORCH_PYTEST,$(VENV)) tests/frameworks -k "jax or mpi"

test-frameworks-all: test-build $(FRAMEWORKS)/installed
	$(call TORCH_PYTEST,$(FRAMEWORKS)) tests/frameworks

# Without the gigabytes of CUDA that it depends on, this torch cannot be imported, but it can be linked against.
build/cuda-torch-%/unpacked: | $(VENV)/installed
	$(VENV)/bin/pip download --quiet --no-deps --dest $(@D) torch==$*
	unzip -qo $(@D)/*.whl 'torch/include/*' $(foreach name,$(TORCH_LIBRARIES) torch_cuda,torch/lib/lib$(name).so) -d $(@D)
	@rm $(@D)/*.whl && touch $@

test-torch-cuda-build: test-build $(CUDA_TORCH)/unpacked
	$(CXX) -std=c++20 -fPIC -shared -Wall -Wextra -Werror -Wl,-z,defs -o $(CUDA_TORCH)/glue.so bindings/torch/glue.cpp \
	  -Iinclude -isystem $(CUDA_TORCH)/torch/include -L$(BUILD)/lib -L$(CUDA_TORCH)/torch/lib \
	  $(addprefix -l,tutti $(TORCH_LIBRARIES)) $$(python3-config --includes --ldflags --embed)
	tests/nccl/check_symbols.sh $(BUILD)/lib/tutti/nccl/lib/libnccl.so.2 $(CUDA_TORCH)/torch/lib/libtorch_cuda.so

# The sanitizers see only the portable kernels: ThreadSanitizer misses wide vector accesses, and instrumenting every
# instruction set takes minutes. setarch narrows address randomisation to what their run times can live with.
build-asan: SANITIZERS := address,undefined
build-asan: TARGETS := all_suites fuzz_suites
build-tsan: SANITIZERS := thread
build-tsan: TARGETS := threaded_suites
build-asan build-tsan: clang-packages
	CC=clang CXX=clang++ $(CONFIGURE) -B build/$(@:build-%=%) -DTUTTI_BUILD_TESTS=ON -DTUTTI_SANITIZE=$(SANITIZERS)
	cmake --build build/$(@:build-%=%) -j $(JOBS) --target $(TARGETS)

SANITIZED_CTEST = $(shell setarch -R true 2>/dev/null && echo setarch -R) $(CTEST) -j $(JOBS)

test-asan: build-asan
	$(SANITIZED_CTEST) --test-dir build/asan -L all

test-tsan: build-tsan
	$(SANITIZED_CTEST) --test-dir build/tsan -L threaded

test-fuzz: build-asan
	$(SANITIZED_CTEST) --test-dir build/asan -L fuzz

SUM_OF_SOURCES = cat $(sort $(SOURCES)) | cksum

gpu-tests: test-build
	cmake --build $(BUILD) -j $(JOBS) --target gpu_programs
	tools/pack_gpu_tests.sh $(BUILD) $(VENV)/bin/python build/gpu
	@$(SUM_OF_SOURCES) > build/gpu/packed

test-gpu:
	@nvidia-smi -L || { echo "make test-gpu needs an NVIDIA GPU. make test runs the same on a simulated one."; exit 1; }
	@$(SUM_OF_SOURCES) | cmp -s - build/gpu/packed || $(MAKE) gpu-tests
	build/gpu/prove.sh build/gpu-logs

test-aarch64:
	@$(NEED) cmake ninja-build g++-aarch64-linux-gnu qemu-user
	tools/unpack_arm64_packages.sh build/aarch64/root libssl-dev libfmt-dev libhwy-dev nlohmann-json3-dev libgmock-dev \
	  librapidcheck-dev
	$(CONFIGURE) -B build/aarch64 --toolchain $(abspath cmake/aarch64.cmake) -DTUTTI_BUILD_TESTS=ON -DTUTTI_BUILD_PROGRAM=OFF
	cmake --build build/aarch64 -j $(JOBS) --target tutti reduce_test transport_test
	$(CTEST) --test-dir build/aarch64 -R '^(reduce|transport)$$'

test-rdma: $(VENV)/installed | test-packages
	@$(NEED) qemu-system-x86 busybox-static kmod ibverbs-providers
	tools/make_rdma_guest.sh build/rdma
	$(CONFIGURE) -B $(BUILD) $(WITH_TESTS)
	cmake --build $(BUILD) -j $(JOBS) --target tutti_program scenario rdma_buffers
	TUTTI_TEST_BUILD=$(BUILD) $(VENV)/bin/python -m pytest -q --durations=5 $(PYTEST_FLAGS) tests/rdma/soft_roce_suite.py

wheel:
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) python3 tools/build_wheel.py $(WHEEL_FLAGS)

test-wheel: wheel
	@$(NEED) iproute2
	tests/install/try_wheel.sh build/wheel

test-sdist: test-packages
	rm -rf build/sdist && python3 -m venv build/sdist
	build/sdist/bin/pip install --quiet build
	build/sdist/bin/python -m build --sdist --outdir build/sdist
	cd build/sdist && for source in *.tar.gz "git+file://$(CURDIR)"; do \
	  CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) bin/pip install --quiet --force-reinstall "$$source" && bin/tutti demo || exit; \
	done

# ---- Style ----

lint: $(VENV)/installed $(TORCH)/installed
	$(VENV)/bin/python tools/check_layers.py
	@$(VENV)/bin/clang-format --dry-run --Werror $(SOURCES)
	$(VENV)/bin/ruff format --check --quiet .
	$(VENV)/bin/ruff check --quiet .
	$(VENV)/bin/mypy
	$(CONFIGURE) -B build/lint $(WITH_TESTS) -DTUTTI_PRECOMPILE_HEADERS=OFF -DTUTTI_UNITY=OFF \
	  -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
	@$(VENV)/bin/python tools/tidy.py --build build/lint --jobs $(JOBS) --torch $(TORCH) $(filter %.c %.cpp,$(SOURCES))

format: $(VENV)/installed
	@$(VENV)/bin/clang-format -i $(SOURCES)
	$(VENV)/bin/ruff format --quiet .
