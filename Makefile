# make report [GPU=h100] [MEASURE=auto|yes|no] [PROFILE=full|quick] [PROBES='latency.*']
# make compare [GPUS="h100 h200"]
# make figures [MANIFEST=paper.toml]
# make lab
# make docs    regenerates docs/reference and docs/api
# make test | test-all | test-gpu | benchmark | release-check    see CONTRIBUTING.md
# make slurm | slurm-stop    a one-node Slurm for the fleet tests; needs root
#
# PYTHON=python3 uses that interpreter and installs nothing. Otherwise an active conda environment with microbench
# is used, or .venv is created on first use.

# The user's values reach the commands through the environment, so neither make nor the shell expands them.
$(foreach name,GPU GPUS MANIFEST MEASURE PROFILE PROBES,$(eval override $(name) := $$(value $(name))))
export GPU GPUS MANIFEST MEASURE PROFILE PROBES

DRIVER_MAJOR := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | sed -n '1s/^\([0-9]*\)\..*/\1/p')
CUDA := $(shell [ "$(or $(DRIVER_MAJOR),580)" -ge 580 ] && echo cu13 || echo cu12)
# Rendering needs no CUDA packages, so they are installed only where there is a driver, or for the lab and the tests.
MEASURING := $(if $(DRIVER_MAJOR),$(CUDA))
LOCK := $(if $(filter cu13,$(CUDA)),--constraint requirements.lock)

ifeq ($(PYTHON),)
ifneq ($(and $(CONDA_PREFIX),$(wildcard $(CONDA_PREFIX)/bin/microbench)),)
override PYTHON := $(CONDA_PREFIX)/bin/python
else
override PYTHON := .venv/bin/python
installed = $(addprefix .venv/installed-,base $(1))
endif
endif

.PHONY: report compare figures lab test test-all test-gpu test-install benchmark release-check docs shipped-pages lint lock slurm slurm-stop
.NOTPARALLEL:

report: $(call installed,$(MEASURING))
	@"$(PYTHON)" -m microbench report $${MEASURE:+--measure="$$MEASURE"} $${PROFILE:+--profile="$$PROFILE"} \
		$${PROBES:+--probes="$$PROBES"} -- $${GPU:+"$$GPU"}

compare: $(call installed)
	@"$(PYTHON)" -m microbench compare -- $${GPUS:+"$$GPUS"}

figures: $(call installed)
	@"$(PYTHON)" -m microbench figures -- $${MANIFEST:+"$$MANIFEST"}

lab: $(call installed,lab $(CUDA))
	PYTHONPATH="$$PWD$${PYTHONPATH:+:$$PYTHONPATH}" "$(PYTHON)" -m jupyterlab notebooks/explore.ipynb \
		--ServerApp.root_dir=. $$([ "$$(id -u)" = 0 ] && echo --allow-root)

lint: $(call installed,test)
	"$(PYTHON)" -m ruff check .
	"$(PYTHON)" -m ruff format --check .
	"$(PYTHON)" -m mypy
	"$(PYTHON)" -c 'from importlinter.cli import lint_imports_command as lint; lint()'

# The tests keep every core busy, so extra BLAS threads would only spin. The sources are byte-compiled first, because
# each of the tests' many processes would compile them again if Python is not allowed to write bytecode.
PYTEST = "$(PYTHON)" -m compileall -q microbench probes && OPENBLAS_NUM_THREADS=1 "$(PYTHON)" -m pytest \
	--numprocesses=auto --maxprocesses=8 --dist=loadfile --ignore=tests/on_card

test: lint $(call installed,$(CUDA))
	$(PYTEST)

test-all: lint $(call installed,$(CUDA))
	$(PYTEST) --all
	tests/install/check

benchmark: $(call installed,test $(CUDA))
	"$(PYTHON)" -m compileall -q microbench probes && "$(PYTHON)" -m tests.benchmark

release-check: $(call installed,test $(CUDA))
	"$(PYTHON)" -m tests.release_check

docs: $(call installed,test)
	"$(PYTHON)" -m microbench reference
	"$(PYTHON)" -m tests.docs.api_reference

# Renders the shipped cards' pages into docs/reports, to be read in the repository. reports/ belongs to the user.
shipped-pages: $(call installed)
	@set -e; store=$$(mktemp -d); trap 'rm -rf "$$store"' EXIT; \
	for gpu in $$(ls reports/*/runs/*/shipped | cut -d/ -f2 | uniq); do \
		"$(PYTHON)" -m microbench report "$$gpu@shipped" --store "$$store"; \
		rm -rf "docs/reports/$$gpu"; mkdir -p "docs/reports/$$gpu"; \
		cp -r "$$store/$$gpu/README.md" "$$store/$$gpu/figures" "docs/reports/$$gpu"; \
	done

test-gpu: $(call installed,test $(CUDA))
	"$(PYTHON)" -m pytest tests/on_card

test-install:
	tests/install/check

slurm:
	@tests/slurm/cluster start

slurm-stop:
	@tests/slurm/cluster stop

# Keeps the pinned versions where pyproject.toml still allows them. Needs uv.
lock:
	uv pip compile pyproject.toml --extra cu13 --extra lab --extra test --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock

.venv/bin/python:
	@python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "microbench needs Python 3.11 or later as python3.")'
	@python3 -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed-%: pyproject.toml requirements.lock | .venv/bin/python
	@echo "Installing the $* packages into .venv"
	@.venv/bin/python -m pip install --quiet $(LOCK) --editable '.$(if $(filter-out base,$*),[$*])'
	@touch $@
