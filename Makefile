# Thin wrappers over the CMake presets, which also install what is missing.
BUILD := build/default
RICCI := $(BUILD)/bin/ricci
VENV ?= build/venv
JOBS ?= $(shell nproc)
# Warnings stop the build only with the compiler that CI uses: a newer one may have new ones.
WERROR ?= $(if $(filter 12,$(shell c++ -dumpversion)),ON,OFF)
CONFIGURE = cmake --preset default -DRICCI_WERROR=$(WERROR)
COMPILE = cmake --build --preset default --parallel $(JOBS)
PIP_INSTALL := $(VENV)/bin/python -m pip install --quiet

.PHONY: demo build test test-gpu bench site packages environment frameworks clean

demo: packages
	$(CONFIGURE)
	$(COMPILE) --target commands
	$(RICCI) eval 'C[i,j] := A[i,k,j] * B[i,k,j]' A=rand:5x321x482:float32 B=rand:5x321x482:float32 --time

build: environment
	$(CONFIGURE) -DRICCI_PYTHON=ON -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python
	$(COMPILE)

test: build
	ctest --preset default --parallel $(JOBS)

# The first command fails, and says why, unless a GPU works.
test-gpu: build frameworks
	$(RICCI) eval 's := x[i]' 'x=[1,2]' --device cuda
	ctest --preset gpu

# Times Ricci beside its peers, as in `make bench DEVICE=cuda WORKLOADS="sum attentions" SKIP=jax`.
DEVICE ?= cpu
bench: build frameworks
	$(if $(filter cuda,$(DEVICE)),$(PIP_INSTALL) cupy-cuda13x 'jax[cuda13]')
	PYTHONPATH=$(BUILD)/python $(VENV)/bin/python benchmarks/compare.py $(DEVICE) $(WORKLOADS)

# The manual and the references, in build/site.
site: environment
	@scripts/install-packages doxygen git
	$(PIP_INSTALL) 'mkdocs>=1.6,<2' pdoc
	$(CONFIGURE) -DRICCI_PYTHON=ON -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python
	$(COMPILE) --target _core
	PYTHONPATH=$(abspath $(BUILD))/python scripts/make-site $(abspath $(VENV))/bin/python

packages:
	@scripts/install-packages

environment: packages
	test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	$(PIP_INSTALL) 'nanobind>=3,<4' 'numpy>=2' pytest

# Their tests are skipped until they are installed.
frameworks: environment
	$(PIP_INSTALL) jax torch

clean:
	rm -rf build
