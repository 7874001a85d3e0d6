"""`make paper` and nbval, on a fresh copy of the checkout."""

import io
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import pandas as pd
import pytest
from checkouts import RESULTS, copy_checkout, edited, run, stale


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    clone = copy_checkout(tmp_path_factory.mktemp("pipeline"))
    for command in (["git", "init"], ["git", "add", "."], ["dvc", "pull"]):
        run(*command, cwd=clone)
    assert stale(clone) == set(), "Run `make paper`."
    return clone


@pytest.fixture(scope="module")
def rebuilt(clone, tmp_path_factory):
    """The paper made again from its artifacts, with no torch and no simulator."""
    absent = tmp_path_factory.mktemp("absent")
    for module in ("torch", "mujoco"):
        (absent / f"{module}.py").write_text(f"raise ImportError('{module} was imported')")
    for stage in RESULTS:
        (clone / stage.executed).unlink()
        for path in stage.outs:
            if stage.name in ("table08", "claims"):  # so that DVC runs these
                (clone / path).unlink()
            else:
                os.utime(clone / path, (0, 0))
    run("python", "-m", "trusted_imagination.pipeline.paper", cwd=clone, PYTHONPATH=str(absent))
    return clone


def nbval(clone, mode, *notebooks, **variables):
    command = ["python", "-m", "pytest", mode, "--nbval-current-env", *notebooks]
    return run(*command, cwd=clone, check=False, **variables)


def test_a_fresh_clone_rebuilds_every_result_byte_for_byte(rebuilt):
    assert stale(rebuilt) == set()
    assert all((rebuilt / out).stat().st_mtime > 0 for stage in RESULTS for out in stage.outs)
    assert run("git", "diff", "--stat", cwd=rebuilt).stdout == ""
    assert run("git", "ls-files", "--others", "--exclude-standard", cwd=rebuilt).stdout == ""


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.found = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.found.append(dict(attributes))

    def values(self, attribute):
        return [each[attribute] for each in self.found if attribute in each]


def test_the_html_paper_is_whole_and_offline(rebuilt):
    html = (rebuilt / "results/paper.html").read_text()
    tags = Tags(html)
    titles = re.findall(r"<h3>(\w+ [\d.]+):", html)
    expected = [f"Table {n}" for n in range(1, 11)] + [f"Figure {n}" for n in range(1, 6)]
    assert set(titles) >= {*expected, "Section 5.2", "Section 5.8", "Section 6", "Section 8"}
    for section in html.split("<section ")[1:]:
        assert "<table" in section or "<img" in section, section[:80]
    assert {source.partition("/")[0] for source in tags.values("src")} == {
        "data:image",
        "data:video",
    }
    links = [link for link in tags.values("href") if not link.startswith("https:")]
    assert set(links) >= {f"notebooks/{stage.notebook.name}" for stage in RESULTS}
    for link in links:
        path, _, anchor = link.partition("#")
        assert (rebuilt / "results" / path).is_file() if path else anchor in tags.values("id"), link


def test_the_results_have_the_promised_columns_and_samples(clone):
    def table(name):
        return pd.read_csv(clone / f"results/{name}.csv", dtype={"task": str})

    for name in ("table08", "table09", "table10", "victims"):
        assert {"victim", "task", "condition", "epsilon", "successes", "episodes"} <= {*table(name)}
    assert min(table("table08").episodes.min(), table("table09").episodes.min()) >= 20
    pooled = table("table10").query("task == 'all'").set_index("condition").episodes
    assert pooled.min() >= 20 and pooled[["clean", "imagination_only", "direct"]].min() >= 150
    assert table("section8_gate_auc").episodes.min() >= 179
    assert table("claims").claim.nunique() >= 15


def test_a_parameter_makes_only_its_own_stages_stale(clone):
    with edited(clone / "params.yaml", "confidence: 0.95", "confidence: 0.9"):
        assert {"table08", "table04"} < stale(clone) <= {stage.name for stage in RESULTS}
    with edited(clone / "params.yaml", "gated_episodes: 2", "gated_episodes: 3"):
        assert stale(clone) == {"gate"}


def test_papermills_own_command_takes_the_parameters_and_changes_nothing_published(clone, tmp_path):
    notebook, values = "notebooks/table08_mpc_success.ipynb", ["-p", "confidence", "0.5"]
    run("papermill", notebook, tmp_path / "out.ipynb", "-f", "params.yaml", *values, cwd=clone)
    tried, published = (pd.read_csv(clone / x / "table08.csv") for x in ("scratch", "results"))
    assert tried.successes.equals(published.successes) and not tried.equals(published)
    assert run("git", "diff", "--stat", cwd=clone).stdout == ""


def test_an_experiment_shows_how_a_parameter_moves_a_headline_number(clone, tmp_path):
    copy = shutil.copytree(clone, tmp_path / "copy")
    for command in (["config", "user.name", "A"], ["config", "user.email", "a@example.org"]):
        run("git", *command, cwd=copy)
    run("git", "commit", "--quiet", "--message", "Baseline", cwd=copy)
    run("dvc", "exp", "run", "table08", "-S", "confidence=0.9", cwd=copy)
    shown = pd.read_csv(io.StringIO(run("dvc", "exp", "show", "--csv", cwd=copy).stdout))
    high = shown.groupby("confidence").planner_success_under_attack_high.first()
    assert high[0.9] < high[0.95]
    run("dvc", "plots", "show", cwd=copy)
    assert (copy / "dvc_plots/index.html").read_text().count("vegaEmbed(") >= 3


def test_nbval_accepts_every_stored_result_in_a_kernel_of_its_own(clone):
    notebooks = [stage.executed for stage in RESULTS]
    with ThreadPoolExecutor() as pool:
        halves = [pool.submit(nbval, clone, "--nbval", *notebooks[half::2]) for half in (0, 1)]
    for half in halves:
        assert half.result().returncode == 0, half.result().stdout


def test_nbval_fails_a_wrong_number(clone):
    (table,) = (clone / "results/notebooks").glob("table08_*")
    count = pd.read_csv(clone / "results/table08.csv").successes[0]
    forged = table.with_stem("forged")
    forged.write_text(table.read_text().replace(f"{count}/20 = ", f"{count + 1}/20 = "))
    done = nbval(clone, "--nbval", forged)
    forged.unlink()
    assert done.returncode == 1 and "Cell outputs differ" in done.stdout


def test_the_tour_runs_without_a_simulator(clone):
    """Lax, because sign steps amplify another processor's rounding."""
    done = nbval(clone, "--nbval-lax", "results/notebooks/tour.ipynb", LIBERO_ASSETS="nowhere")
    assert done.returncode == 0, done.stdout
