"""A user's attack, defence and detector, defined in a Jupyter kernel."""

import re

import nbformat
import papermill
from conftest import ROOT

NOTEBOOK = ROOT / "notebooks/bring_your_own.ipynb"


def execute(notebook, folder, **parameters):
    """The outputs of all its cells. It must write nothing where it runs."""
    (cwd := folder / "cwd").mkdir(exist_ok=True)
    done = papermill.execute_notebook(notebook, None, parameters, cwd=cwd, progress_bar=False)
    assert not list(cwd.iterdir())
    return [output for cell in done.cells for output in cell.get("outputs", ())]


def printed(outputs):
    """Every line but those of progress bars."""
    streams = sorted((x for x in outputs if x.output_type == "stream"), key=lambda x: x.name)
    text = "".join(each.text for each in streams)
    return [line for line in text.splitlines() if line.strip() and "%|" not in line]


def test_the_notebook_runs_to_its_conclusions_without_a_warning(tmp_path):
    tiny = {"episodes": 2, "calibration_episodes": 2, "probes": 2, "max_steps": 8}
    outputs = execute(
        NOTEBOOK, tmp_path, victim_name="trusted_imagination.identity.toys:reactive", **tiny
    )
    assert printed(outputs) == [f"Episodes: {n} played, 0 reused." for n in (6, 4, 2, 4)]
    film, conclusions = (each.data for each in outputs[-2:] if "data" in each)
    assert "<video" in film["text/html"] and "recompute" not in film["text/plain"]
    # The toy succeeds from odd starts, whatever it sees.
    assert re.search(r"noise: not shown\.\*\* Success is 1/2 ", conclusions["text/markdown"])


def test_its_values_reach_the_simulators_workers_and_resume_in_a_new_kernel(tmp_path):
    notebook = nbformat.read(NOTEBOOK, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    last = next(i for i, cell in enumerate(code) if "def squeeze" in cell.source)
    call = (
        "row = ti.rollout(defended, condition=attack, monitors=monitors, task=5, starts=0, "
        "epsilon=0.03, max_steps=10).iloc[0]\n"
        "print(row.victim, row.corruption > 0.02, row.squeeze_peak > 0)"
    )
    notebook.cells = [*code[: last + 1], nbformat.v4.new_code_cell(call)]
    nbformat.write(notebook, path := tmp_path / "short.ipynb")
    for counts in ("1 played, 0 reused", "0 played, 1 reused"):
        # A warning here would say that the workers could not rebuild the values.
        assert printed(execute(path, tmp_path)) == [
            f"Episodes: {counts}.",
            "video+jpeg True True",
        ]
