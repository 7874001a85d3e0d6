"""dvc.yaml and params.yaml against the notebooks, and the executor."""

import json
import re
import shutil
import sys
from pathlib import Path

import nbformat
import pytest
from checkouts import MEASURING, STAGES, edit, run
from conftest import ROOT
from imports import code_of, imported

from benchmarks.paper import paper_stages
from trusted_imagination.episodes import identity
from trusted_imagination.pipeline.execute import execute
from trusted_imagination.pipeline.kernel import lend_kernel
from trusted_imagination.pipeline.project import bindings, open_project, parameters

# These check, move or store numbers, and compute none.
PLUMBING = {"choices.py", "files.py", "folders.py", "settings.py", "workers.py"}
PLUMBING |= {"memory.py", "processes.py", "retries.py"}
PLUMBING |= {"pipeline/params.py", "pipeline/project.py", "pipeline/sections.py"}
each_stage = pytest.mark.parametrize("stage", STAGES, ids=lambda stage: stage.name)


def depends(stage, module):
    path = Path("lib/trusted_imagination", module)
    return any(path.is_relative_to(dep) for dep in stage.deps)


def test_every_notebook_but_trainings_and_the_tutorial_is_a_stage_and_holds_no_output():
    notebooks = [*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("notebooks/measure/*.ipynb")]
    staged = [ROOT / stage.notebook for stage in STAGES]
    assert sorted(notebooks) == sorted([*staged, ROOT / "notebooks/tutorial.ipynb"])
    for path in [*notebooks, *ROOT.glob("notebooks/train/*.ipynb")]:
        assert not any(cell.get("outputs") for cell in json.loads(path.read_text())["cells"]), path


@each_stage
def test_a_stage_declares_what_its_notebook_reads_and_writes(stage):
    code = code_of(ROOT / stage.notebook)
    assert str(stage.notebook) in stage.deps
    assert set(bindings(ROOT / stage.notebook).values()) == set(stage.params)
    assert set(re.findall(r"project\.params\.([\w.]+)", code)) == set(stage.params)
    for folder, name in re.findall(r'project\.(artifacts|results) / "([^"]+)"', code):
        assert name.endswith(".png") or f"{folder}/{name}" in stage.deps + stage.outs
    assert ("project.probes" in code) == ("data" in stage.deps)

    modules = imported(code) - PLUMBING
    if stage.part:  # it takes only the names of tasks from the simulator
        modules -= {"sim/tasks.py"}
    else:  # restyling a table or a figure must not ask for hours of measuring
        modules -= {"stats.py", "report/tables.py", "report/success.py", "report/figures.py"}
    if "ti.rollout" in code:
        modules |= set(identity.MODULES)
    assert [module for module in modules if not depends(stage, module)] == []


def test_a_stage_follows_those_whose_outputs_it_reads():
    made = set()
    for stage in STAGES:
        assert {dep for dep in stage.deps if dep.startswith(("artifacts", "results"))} <= made
        made |= set(stage.outs)


def test_the_papers_items_need_their_own_measurements_and_no_extensions():
    names = [stage.name for stage in paper_stages(STAGES)]
    assert {"corruption", "mpc", "gate"} < set(names) and {"evasion", "wiring"}.isdisjoint(names)
    assert names.index("universal") < names.index("reactive")


def test_the_docs_give_each_measuring_stage_the_cost_that_it_shows():
    rows = (ROOT / "docs/pipeline.md").read_text().splitlines()
    for stage in MEASURING:
        assert stage.minutes, stage.name
        assert any(row.startswith(f"| `{stage.name}` |") and stage.cost in row for row in rows)


@pytest.fixture
def params(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copy(ROOT / "params.yaml", tmp_path))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  epsilons:", "  epsilon:", "mpc: Unknown parameter 'epsilon'. Did you mean 'epsilons'"),
        ("[0.01,", "[-0.01,", "mpc.epsilons.0: A budget of -0.01"),
        ("[0.01,", "[0.03,", "repeats a value"),
        ("tasks: [4, 7]", "tasks: [4, 14]", "Unknown task 14"),
        ("seed: 0", "seed: 0\nseed: 1", "duplicate key"),
        ("pathway_epsilon: 0.06", "pathway_epsilon: 0.05", "must be among `epsilons`"),
        ("universal_episodes: 10", "universal_episodes: 40", "clean controls"),
        ("universal_epsilons: [0.4", "universal_epsilons: [0.3", r"add \[0.3\]"),
        ("calibration_starts: [20", "calibration_starts: [2", "held out"),
        ("gated_episodes: 2", "gated_episodes: 40", "ungated twins"),
        ("harmless_episodes: 10", "harmless_episodes: 2", "clean twins"),
        ("held_out: [4", "held_out: [3", "both in `fit` and `held_out`"),
    ],
)
def test_a_fault_in_the_parameters_is_named(params, old, new, message):
    edit(params, old, new)
    with pytest.raises(ValueError, match=message):
        open_project()


def test_parameters_read_the_same_from_a_windows_editor(params):
    expected = open_project()
    edit(params, "[0.01,", "[1e-2,")
    params.write_text(params.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert open_project() == expected


def test_a_host_without_jupyter_or_dvc_reads_a_stages_parameters(monkeypatch):
    absent = ["dvc", "papermill", "nbformat", "IPython", "jupyter_client", "torch"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
    code += f"from {parameters.__module__} import parameters; print(parameters('mpc')['victim'])"
    monkeypatch.chdir(ROOT)
    assert (
        run(sys.executable, "-c", code, cwd=ROOT).stdout.strip()
        == open_project().params.victims.planner
    )
    with pytest.raises(ValueError, match="Did you mean 'mpc'"):
        parameters("mcp")


def outputs(folder, *sources):
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    metadata = {"kernelspec": {"name": "python3", "display_name": "", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), folder / "in.ipynb")
    execute(folder / "in.ipynb", folder / "out.ipynb")
    executed = nbformat.read(folder / "out.ipynb", as_version=4).cells
    return [(cell.execution_count, cell.outputs[0].data["text/plain"]) for cell in executed]


def test_notebooks_that_share_a_kernel_share_no_names_and_a_death_is_reported(tmp_path):
    with lend_kernel():
        first = outputs(tmp_path, "import os; left = os.getpid(); left")
        assert outputs(tmp_path, "import os; os.getpid()") == first
        with pytest.raises(RuntimeError, match=r"in\.ipynb, cell 2: NameError"):
            outputs(tmp_path, "1", "left")
        with pytest.raises(RuntimeError, match="Kernel died"):
            outputs(tmp_path, "import os; os._exit(1)")
