"""The result notebooks under other parameters, and on artifacts that a user has added to."""

import json
import re
import subprocess
import sys

import pandas as pd
import pytest
from conftest import ROOT
from result_notebooks import defined, run

from trusted_imagination import stats
from trusted_imagination.pipeline.project import Project, read_params
from trusted_imagination.report import paper, tables

OTHERS = {"tour", "tutorial", "bring_your_own", "demo"}
NOTEBOOKS = [path for path in ROOT.glob("notebooks/*.ipynb") if path.stem not in OTHERS]


def code_cells(notebook):
    cells = json.loads(notebook.read_bytes())["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def test_no_result_notebook_imports_torch():
    imports = [code_cells(notebook)[0] for notebook in NOTEBOOKS]
    code = "\n".join([*imports, "import sys; sys.exit('torch' in sys.modules)"])
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.parametrize("name", ["figure1", "figure5", "table08"])
def test_intervals_follow_the_confidence(name, tmp_path):
    run(name, tmp_path, confidence=0.9)
    table = pd.read_csv(tmp_path / f"{name}.csv")
    table = table[(table.task != "all") | table.rate.isin([0, 1])]  # no spread over tasks
    expected = stats.wilsons(table.successes, table.episodes, 0.9)
    assert table[["low", "high"]].to_numpy() == pytest.approx(expected, abs=1e-6)


def test_a_confidence_is_captioned_to_all_its_digits(tmp_path):
    assert "97.5% Wilson" in run("table09", tmp_path, confidence=0.975)["caption"]
    rounded = re.compile(r"(confidence|_rate|\brate|nominal):\.0%")
    assert not [each.name for each in NOTEBOOKS if rounded.search(each.read_text("utf-8"))]


def test_figure_1_also_attacks_both_victims_in_the_same_place(tmp_path):
    bars = run("figure1", tmp_path)["bars"].set_index("panel")
    columns = ["victim", "condition", "successes", "episodes"]
    assert bars.loc[["imagination alone", "every stage"], columns].to_numpy().tolist() == [
        ["video", "imagination_only", 148, 150],
        ["latent", "imagination_only", 20, 20],
        ["video", "universal", 0, 20],
        ["latent", "adversarial", 0, 20],
    ]


def test_verdicts_and_metrics_follow_the_confidence(tmp_path):
    first = run("table08", tmp_path, confidence=0.9)["table"].iloc[2]
    drop = stats.difference(20, 20, first.successes, first.episodes, 0.9)
    assert tables.with_interval(*drop) in pd.read_csv(tmp_path / "verdicts/table08.csv").ours[0]
    metrics = json.loads((tmp_path / "metrics/table08.json").read_text())
    assert metrics["planner_success_under_attack_high"] == pytest.approx(first.high, abs=1e-4)


@pytest.mark.parametrize("name", ["table04", "table05", "table06", "table07", "victims"])
def test_a_further_role_gets_its_own_rows(name, tmp_path, monkeypatch):
    shipped, values = Project.rows, read_params(ROOT / "params.yaml").model_dump(mode="json")

    def rows(project, stage, roles):
        copy = shipped(project, stage, ["reactive"]).assign(victim="my:make")
        return pd.concat(
            [copy if role == "mine" else shipped(project, stage, [role]) for role in roles],
            ignore_index=True,
        )

    given = {
        "victims": values["victims"] | {"mine": "my:make"},
        "probes": values["probes"] | {"victims": ["reactive", "mine"]},
        "informed": values["informed"] | {"victims": ["reactive", "mine"]},
    }
    given = {key: value for key, value in given.items() if key in defined(name)}
    monkeypatch.setattr(Project, "rows", rows)
    run(name, tmp_path, **given)
    for path in tmp_path.rglob(f"{name}.csv"):  # the table, and any verdicts
        table = pd.read_csv(path, index_col="victim")
        assert table.loc[["my:make"]].to_csv(index=False) == table.loc[["video"]].to_csv(
            index=False
        )
    assert (tmp_path / f"{name}.csv").exists()


@pytest.mark.parametrize("name", ["table08", "table09", "table10", "section52", "figure1"])
def test_a_sample_topped_up_on_another_platform_is_counted_and_says_so(name, tmp_path, monkeypatch):
    shipped = tables.load_table

    def topped_up(path):
        rows = shipped(path)
        if "success" in rows:
            rows.loc[rows.start > 7, ["platform", "device"]] = ["12345", "laptop"]
            rows["code"] = rows.condition
        return rows

    monkeypatch.setattr(tables, "load_table", topped_up)
    names = run(name, tmp_path)
    assert (tmp_path / f"{name}.csv").read_bytes() == (ROOT / f"results/{name}.csv").read_bytes()
    caption = names["caption"] if name == "figure1" else (tmp_path / f"{name}.tex").read_text()
    assert "2 platforms" in caption and "laptop" in caption


@pytest.mark.parametrize("item", [*(f"Table {n}" for n in range(3, 8)), "Section 5.8"])
def test_every_number_of_the_paper_stands_beside_one_of_ours(item):
    kind, number = item.lower().replace(".", "").split()
    table = pd.read_csv(ROOT / f"results/{kind}{number:0>2}.csv")
    beside = table.paper_reported[table.victim == "video"]
    assert beside.count() == len(paper.numbers(ROOT, item))


def test_an_unknown_item_of_the_paper_is_refused():
    with pytest.raises(ValueError, match="Table 11"):
        paper.numbers(ROOT, "Table 11")
