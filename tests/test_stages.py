"""dvc.yaml and params.yaml against the notebooks, and the executor."""

import ast
import json
import re
import shutil
import sys
from pathlib import Path

import nbformat
import pytest
from checkouts import MEASURING, RESULTS, STAGES, edit, run
from conftest import ROOT
from imports import code_of, imported, parameters_read

from benchmarks.paper import paper_stages
from trusted_imagination.pipeline.execute import execute
from trusted_imagination.pipeline.kernel import lend_kernel
from trusted_imagination.pipeline.project import declared, open_project, parameters
from trusted_imagination.pipeline.sections import Params

each_stage = pytest.mark.parametrize("stage", STAGES, ids=lambda stage: stage.name)


def within(path, declared):
    return any(Path(path).is_relative_to(each) for each in declared)


def test_every_notebook_but_trainings_and_the_tutorials_is_a_stage_and_holds_no_output():
    notebooks = {*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("notebooks/measure/*.ipynb")}
    others = notebooks - {ROOT / stage.notebook for stage in STAGES}
    assert {path.stem for path in others} <= {"tutorial", "bring_your_own", "demo"}
    for path in [*notebooks, *ROOT.glob("notebooks/train/*.ipynb")]:
        assert not any(cell.get("outputs") for cell in json.loads(path.read_text())["cells"]), path


@each_stage
def test_a_stage_declares_the_parameters_and_files_that_its_notebook_reads(stage):
    code = code_of(ROOT / stage.notebook)
    assert "project.params" not in code  # which would ignore what papermill passes
    read = parameters_read(ROOT / stage.notebook, stage.role)
    if stage in MEASURING:  # its roles are checked where it runs, in test_fingerprints.py
        read = [key for key in read if key != "victims"]
        unread = [x for x in stage.params if x.partition(".")[0] != "victims" and x not in read]
        assert [x for x in unread if not any(key.startswith(f"{x}.") for key in read)] == []
    assert [key for key in read if not {key, key.partition(".")[0]} & {*stage.params}] == []
    for folder, name in re.findall(r'project\.(artifacts|results) / "([^"]+)"', code):
        assert within(f"{folder}/{name}", stage.deps)
    for name in re.findall(r'project\.rows\(\s*"(\w+)"', code):
        assert any(Path(dep).is_relative_to(f"artifacts/{name}") for dep in stage.deps)
    assert ("project.probes" in code) == ("data/probes.npz" in stage.deps)


@pytest.mark.parametrize("stage", RESULTS, ids=lambda stage: stage.name)
def test_a_result_depends_on_its_code(stage):
    modules = imported(code_of(ROOT / stage.notebook)) - {"pipeline/project.py", "sim/tasks.py"}
    computing = [f"lib/trusted_imagination/{x}" for x in modules if not x.startswith("_runtime")]
    assert [path for path in [stage.notebook, *computing] if not within(path, stage.deps)] == []


@pytest.mark.parametrize("stage", MEASURING, ids=lambda stage: stage.name)
def test_a_measurement_depends_on_fingerprints_and_never_on_code(stage):
    code = code_of(ROOT / stage.notebook)
    expected = {f"notebooks/{stage.notebook.stem}"}
    if "load_victim" in code:
        roles = [key.removeprefix("victims.") for key in stage.params if key.startswith("victims.")]
        expected |= {f"victims/{role}" for role in roles}
    expected |= {"attack"} & {*stage.params}
    if "rollout" in stage.params:
        expected.add("simulator")
    assert {f"fingerprints/{name}.json" for name in expected} <= {*stage.deps}
    assert all(within(dep, ["fingerprints", "artifacts", "data"]) for dep in stage.deps)
    assert ("project.play" in code) == any(out.endswith(".zip") for out in stage.outs)


@each_stage
def test_papermills_own_command_overwrites_no_import_and_publishes_nothing(stage):
    """`papermill -f params.yaml` sets every key of that file, and leaves `output` as it is."""
    cells = json.loads((ROOT / stage.notebook).read_bytes())["cells"]
    last = next(i for i, x in enumerate(cells) if "parameters" in x["metadata"].get("tags", ()))
    above = "\n".join("".join(x["source"]) for x in cells[:last] if x["cell_type"] == "code")
    imports = [x for x in ast.walk(ast.parse(above)) if isinstance(x, ast.alias)]
    assert {x.asname or x.name for x in imports}.isdisjoint(Params.model_fields)
    assert set(declared(ROOT / stage.notebook)) <= {*Params.model_fields, "role", "output"}
    assert 'output = "scratch"' in "".join(cells[last]["source"])


def test_a_stage_follows_those_whose_outputs_it_reads():
    made = []
    for stage in STAGES:
        for dep in (dep for dep in stage.deps if within(dep, ["artifacts", "results"])):
            assert any(within(out, [dep]) for out in made), (stage.name, dep)
        made += stage.outs


def test_the_papers_items_need_their_own_measurements_and_no_others():
    names = [stage.name for stage in paper_stages(STAGES)]
    assert {"corruption@planner", "mpc", "gate"} < set(names)
    assert {"evasion", "soundness@planner", "wiring@disconnected"}.isdisjoint(names)
    assert names.index("universal") < names.index("reactive")


def test_the_docs_give_each_measuring_stage_the_cost_that_it_shows():
    rows = (ROOT / "docs/pipeline.md").read_text().splitlines()
    for stage in MEASURING:
        assert stage.minutes, stage.name
        start = f"| `{stage.notebook.stem}{'@role' if stage.role else ''}` |"
        assert any(row.startswith(start) and stage.cost in row for row in rows), stage.name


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
        ("victims: [reactive, planner]", "victims: [reactive, planer]", "Did you mean 'planner'"),
        ("victims: [reactive, planner]", "victims: [reactive]", "keep `reactive` and `planner`"),
        ("  planner: latent", "  planner: latent\n  ../up: video", "names files"),
        ("victims: [reactive, planner]  # ours\n", "victims: planner\n", r"Write \[planner\]"),
        ("pictured: video", "pictured: vidoe", "prediction.pictured.*Did you mean 'video'"),
        ("calibration_starts: [10", "calibration_starts: [9", "beyond `evasion.harmless_episodes`"),
        ("18, 19]", "18, 20]", "within `competence.episodes`"),
        ("detectors: [per_look, ", "detectors: [", r"`knows` \['per_look'\]"),
        ("  queries: 32", "", "discrete.queries: Field required"),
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
    code += f"from {parameters.__module__} import parameters\n"
    code += "print(parameters('mpc')['victims']['planner'])"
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
    execute(folder / "in.ipynb", folder / "out.ipynb", {})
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
