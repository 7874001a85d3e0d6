VENV := $(CURDIR)/.venv
READY := .venv/.ready
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
export PATH := $(VENV)/bin:$(PATH)
export PYTHONNOUSERSITE := 1
# make would look a bare command up on its own PATH, not on the one above.
PYTHON := "$(VENV)/bin/python"
DVC := $(PYTHON) -m dvc

.PHONY: paper test demo verify status bench gpu train lab env data

paper: data  ## Run what is stale, re-execute every table and figure notebook, and write results/paper.html
	$(PYTHON) -m trusted_imagination.pipeline.paper

test: data .venv/tutorial  ## Lint, type-check, test, and check the notebooks' stored outputs
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest --numprocesses 2 --dist loadfile

demo: env  ## Play a clean and an attacked episode, and save a video in demo/
	$(PYTHON) -m trusted_imagination.pipeline.plain notebooks/demo.ipynb

verify: data  ## Replay stored episodes in stock LIBERO, and recompute decisions and probes
	$(PYTHON) -m trusted_imagination.pipeline.verify

status: data  ## Bring the fingerprints up to date, and list the stages that are stale
	$(DVC) repro fingerprints/dvc.yaml
	$(DVC) status

bench: data .venv/peers  ## Time us beside the baselines, and write results/benchmarks.csv
	PYTHONPATH=.venv/peers $(PYTHON) -m benchmarks $(ONLY)

gpu: data .venv/peers  ## Run the GPU's tests and benchmarks, in 8 minutes at most
	PYTHONPATH=.venv/peers $(PYTHON) -m benchmarks.gpu

train: data  ## Train one victim again, as in `make train VICTIM=video`
	$(if $(VICTIM),,$(error Name one: make train VICTIM=latent, video, token, latent-mpc or video-idm))
	$(PYTHON) -m papermill notebooks/train/victim.ipynb ".venv/train-$$VICTIM.ipynb" \
		--log-output -p victim "$$VICTIM"

lab: data  ## Open the notebooks in JupyterLab
	$(PYTHON) -m jupyterlab --notebook-dir "$(CURDIR)" notebooks/tour.ipynb

data: env  ## Restore data/ and artifacts/, and keep any measurement that DVC has not recorded
	$(PYTHON) -m trusted_imagination.pipeline.restore

env: $(READY)

.venv/tutorial: tests/tutorial.txt
.venv/peers: benchmarks/peers.txt
.venv/tutorial .venv/peers: $(READY)
	$(PYTHON) -m pip install --quiet --no-deps --upgrade --target $@ -r $(filter %.txt,$^)
	touch $@

$(READY): environment.yml pyproject.toml constraints.txt
ifeq ($(CONDA),)
	test -d .venv || python3 -m venv .venv
	$(PYTHON) -m pip install --constraint constraints.txt --editable ".[paper,test]"
else
	CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$(CONDA)" env \
		$(if $(wildcard .venv/conda-meta),update,create) --prefix "$(VENV)" --file environment.yml
endif
	touch $@
