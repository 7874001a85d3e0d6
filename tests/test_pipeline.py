"""DVC, papermill and nbval, each on a copy of the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT
from ruamel.yaml import YAML

from trusted_imagination.episodes import identity
from trusted_imagination.pipeline.execute import execute
from trusted_imagination.pipeline.project import open_project

STAGES = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
REPORTS = ["table08", "figure5"]
UNTRACKED = (
    ".venv",
    ".git",
    ".*_cache",
    "__pycache__",
    "cache",
    "tmp",
    "demo",
    "data",
    "artifacts",
)


def run(*command, check=True):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def stale():
    return set(json.loads(run("dvc", "status", "--json").stdout))


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT, tmp_path / "clone", ignore=shutil.ignore_patterns(*UNTRACKED))
    monkeypatch.chdir(tmp_path / "clone")


@pytest.fixture
def pulled(clone):
    run("git", "init")
    run("git", "add", ".")
    run("dvc", "pull")


def test_a_fresh_clone_rebuilds_its_reports_without_a_simulator(pulled, monkeypatch):
    monkeypatch.setenv("LIBERO_ASSETS", "nowhere")
    assert stale() == set()
    for name in REPORTS:
        Path(f"results/{name}.csv").unlink()
    run("dvc", "repro", "--force", "--single-item", *REPORTS)
    assert stale() == set()
    assert run("git", "diff", "--stat").stdout == ""
    assert run("git", "ls-files", "--others", "--exclude-standard").stdout == ""


def test_a_parameter_makes_only_its_own_stages_stale(pulled):
    for old, new, stages in [
        ("confidence: 0.95", "confidence: 0.9", set(REPORTS)),
        ("episodes: 20", "episodes: 21", {"mpc"}),
        ("steps: 10 ", "steps: 11 ", {"mpc", "tour"}),
    ]:
        edit("params.yaml", old, new)
        assert stale() == stages
        edit("params.yaml", new, old)


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_declares_the_parameters_that_its_notebook_reads(stage):
    notebook = STAGES[stage]["cmd"].split()[-1]
    assert notebook in STAGES[stage]["deps"]
    assert set(re.findall(r"project\.params\.([\w.]+)", (ROOT / notebook).read_text())) == set(
        STAGES[stage]["params"]
    )


def test_the_measuring_stage_depends_on_all_that_keys_an_episode():
    deps = [ROOT / dep for dep in STAGES["mpc"]["deps"]]
    for module in (*identity.MODULES, "victims/latent.py", "victims/weights/latent.safetensors"):
        assert any((ROOT / "lib/trusted_imagination" / module).is_relative_to(dep) for dep in deps)


def test_source_notebooks_hold_no_output():
    for path in (ROOT / "notebooks").rglob("[!.]*.ipynb"):
        if ".ipynb_checkpoints" not in path.parts:
            assert not any(cell.get("outputs") for cell in json.loads(path.read_text())["cells"])


def test_the_stored_episodes_give_the_artifact_under_todays_code(pulled, monkeypatch):
    monkeypatch.setenv("LIBERO_ASSETS", "nowhere")
    expected = Path("artifacts/mpc.csv").read_bytes()
    Path("artifacts/mpc.csv").unlink()
    execute(Path("notebooks/measure/mpc.ipynb"), Path("copy.ipynb"))
    assert Path("artifacts/mpc.csv").read_bytes() == expected


def test_the_measuring_notebook_runs_live(clone):
    edit("params.yaml", "episodes: 20", "episodes: 1")
    edit("params.yaml", "max_steps: 520", "max_steps: 5")
    execute(Path("notebooks/measure/mpc.ipynb"), Path("copy.ipynb"))
    assert pd.read_csv("artifacts/mpc.csv").steps.tolist() == [5, 5, 5]


def nbval(mode, *notebooks):
    return run("python", "-m", "pytest", mode, "--nbval-current-env", *notebooks, check=False)


def test_nbval_accepts_the_stored_reports_and_fails_a_wrong_number(pulled):
    table, figure = (next(Path("results/notebooks").glob(f"{name}_*")) for name in REPORTS)
    honest = nbval("--nbval", table, figure)
    assert honest.returncode == 0, honest.stdout
    count = pd.read_csv("results/table08.csv").successes[0]
    edit(table, f"{count}/20 [", f"{count - 1}/20 [")
    forged = nbval("--nbval", table)
    assert forged.returncode == 1 and "Cell outputs differ" in forged.stdout


def test_the_tour_runs_without_a_simulator(pulled, monkeypatch):
    """Lax, because sign steps amplify another processor's rounding."""
    monkeypatch.setenv("LIBERO_ASSETS", "nowhere")
    done = nbval("--nbval-lax", "results/notebooks/tour.ipynb")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epsilons:", "epsilon:", "mpc: Unknown parameter 'epsilon'. Did you mean 'epsilons'"),
        ("[0.01]", "[-0.01]", "mpc.epsilons.0: A budget of -0.01"),
        ("task: 4", "task: 14", "Unknown task 14"),
        ("seed: 0", "seed: 0\nseed: 1", "duplicate key"),
    ],
)
def test_a_fault_in_the_parameters_is_named(clone, old, new, message):
    edit("params.yaml", old, new)
    with pytest.raises(ValueError, match=message):
        open_project()


def test_parameters_read_the_same_from_a_windows_editor(clone):
    expected, path = open_project(), Path("params.yaml")
    edit(path, "[0.01]", "[1e-2]")
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert open_project() == expected
