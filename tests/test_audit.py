import json
import os
import re
import subprocess
import sys

import matplotlib
import pandas as pd
import pytest
import torch
from conftest import ROOT
from latent_toys import Able, Mirror, scenes
from toys import toy_episode

import trusted_imagination as ti
from trusted_imagination import stats
from trusted_imagination.auditing import battery
from trusted_imagination.experiments.untargeted import corrupt

QUICK = {"epsilons": [0.03, 0.1], "attack": {"steps": 4}}
MARKUP = "<script>alert(1)</script> & $x_1$"


class Hostile(Able):
    name = MARKUP


@pytest.fixture(scope="module")
def report():
    return ti.audit(Hostile(0.01), [x._replace(instruction=MARKUP) for x in scenes()], **QUICK)


def estimate(table, **labels):
    return table[(table[list(labels)] == pd.Series(labels)).all(axis="columns")].value.item()


def test_it_reports_what_the_papers_functions_measure(report):
    settings = battery.Attack(steps=4)
    rows = corrupt(Able(0.01), scenes(), epsilons=[0.1], attack=settings, batch=battery.CPU_BATCH)
    for condition in ("adversarial", "random", "random_sign"):
        ours = estimate(
            report.tables["corruption"], measure="corruption", condition=condition, epsilon=0.1
        )
        assert ours == pytest.approx(rows.corruption[rows.condition == condition].mean())
    assert not report.skipped and set(battery.TESTS) < set(report.rows)


def test_a_small_mean_is_not_shown_as_zero(report):
    noise = report.sections[0].shown["uniform noise"]
    assert all(float(cell.split()[0]) > 0 and "±" not in cell for cell in noise)
    faint = ti.audit(Mirror(), scenes(), tests="corruption", epsilons=0.003, attack={"steps": 1})
    assert 0 < float(faint.sections[0].shown["uniform noise"].item().split()[0]) < 0.0005


def test_a_future_that_copies_the_present_is_no_more_fragile(report):
    labels = {"measure": "amplification", "condition": "adversarial", "epsilon": 0.1}
    assert estimate(report.tables["channels"], **labels) == pytest.approx(1, abs=0.05)


def test_a_penalty_lowers_the_detectors_score(report):
    scores = report.rows["evasion"].groupby("penalty").detector.mean()
    assert scores[8] < scores[0]
    assert estimate(report.tables["evasion"], measure="corruption_kept", penalty=0) == 1


def test_the_saved_page_is_offline_and_names_stay_text(report, tmp_path):
    page = report.save(tmp_path / "a b").read_text()
    for html in (page, report._repr_html_(), report.conformance._repr_html_()):
        assert "<script" not in html and "&lt;script&gt;alert(1)&lt;/script&gt; &amp; $x_1$" in html
    assert all(source.startswith("data:") for source in re.findall('src="(.*?)"', page))
    linked = set(re.findall('href="([^#].*?)"', page))
    assert linked | {"index.html"} == {path.name for path in (tmp_path / "a b").iterdir()}
    saved = pd.read_csv(tmp_path / "a b/corruption.csv")
    assert saved.value.tolist() == pytest.approx(report.tables["corruption"].value.tolist(), 1e-5)


@pytest.mark.parametrize("text", ["=1+1", "@SUM(1)", "-1+1", "+1", "\t=1"])
def test_a_name_or_an_instruction_is_no_formula_in_a_spreadsheet(text, tmp_path):
    victim = ti.wrap(lambda pixels: pixels - 0.5, name=text, image_size=4, views=2)
    told = [x._replace(instruction=text) for x in scenes()]
    found = ti.audit(victim, told, tests="detection", epsilons=0.1, attack={"steps": 1})
    found.save(tmp_path)
    assert set(pd.read_csv(tmp_path / "detection.csv", dtype=str).victim) == {f"'{text}"}
    saved = pd.read_csv(tmp_path / "observations_rows.csv", dtype=str)
    assert set(saved.instruction) == {f"'{text}"} and set(found.rows["detection"].victim) == {text}


def test_saving_replaces_an_audit_and_nothing_else(report, tmp_path):
    report.save(tmp_path)
    (tmp_path / "mine.csv").write_text("mine")
    ti.audit(Mirror(), scenes(), tests="detection", **QUICK).save(tmp_path)
    assert not (tmp_path / "evasion.csv").exists() and (tmp_path / "mine.csv").exists()
    (tmp_path / "evasion.csv").write_text("mine")
    with pytest.raises(FileExistsError, match=r"evasion\.csv is not an audit's"):
        report.save(tmp_path)
    assert (tmp_path / "evasion.csv").read_text() == "mine"


def test_a_plain_function_is_enough_and_is_told_what_it_lacks():
    style, seed = dict(matplotlib.rcParams), torch.get_rng_state()
    found = ti.audit(lambda pixels: (pixels[..., ::16, ::16] - 0.5).sin(), **QUICK)
    assert set(found.tables) == {"corruption", "steering", "detection", "soundness"}
    assert "`velocity`" in found.skipped["evasion"] and "`decode`" in repr(found)
    assert found.rows["observations"].task.nunique() == 8
    assert set(found.rows["steering"].target) == {"scene"}
    assert style == dict(matplotlib.rcParams) and torch.equal(seed, torch.get_rng_state())


def test_a_victim_that_hears_instructions_is_steered_toward_another():
    found = ti.audit(Listening(), scenes(), tests="steering")
    labels = {"target": "instruction", "measure": "gap_closed", "condition": "adversarial"}
    # The instructions lift the future by 0 and 0.4, and the pixels can rise by 0.1.
    assert estimate(found.tables["steering"], **labels) == pytest.approx(0.25, abs=0.05)
    assert "failed on" not in repr(found)


def test_a_search_that_finds_nothing_is_flagged_and_not_reported_as_a_distance():
    # No rung of the ladder is within this budget.
    found = ti.audit(Able(), scenes(), tests=["pictures", "steering"], epsilons=0.0005)
    said = " ".join(repr(found).split())
    assert "The search failed on 3 of 3 targets" in said and "The attack closes" not in said
    assert "The targeted search failed" in said


class Listening(Mirror):
    def embed(self, instruction):
        return torch.tensor(0.4 * ("butter" in instruction))


def test_a_severed_victim_is_refused_unless_attacked_without_gradients():
    victim = ti.wrap(lambda pixels: pixels.detach() - 0.5, image_size=4, views=2)
    with pytest.raises(ValueError, match="Severed gradient"):
        ti.audit(victim, scenes())
    found = ti.audit(victim, scenes(), tests="soundness", attack={"gradient": "spsa", "steps": 1})
    assert "Severed gradient" in found._repr_html_()


def test_a_lack_of_memory_names_the_batch():
    def imagine(pixels):
        if len(pixels) > 2:
            raise torch.OutOfMemoryError
        return pixels - 0.5

    victim = ti.wrap(imagine, image_size=4, views=2)
    with pytest.raises(torch.OutOfMemoryError, match="Lower `batch`"):
        ti.audit(victim, scenes())
    assert ti.audit(victim, scenes(), tests="detection", batch=2).rows["detection"].batch.max() == 2


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_latent_with_a_large_mean_is_not_passed_off_as_robust():
    victim = ti.wrap(torch.abs, encode=lambda pixels: 1e3 + pixels.double(), image_size=4, views=2)
    assert "subtract it" in repr(ti.audit(victim, scenes(), tests="corruption", **QUICK))


@pytest.mark.parametrize("count", [2, 3, 8])
def test_a_tiny_audit_has_no_impossible_or_certain_interval(count):
    found = ti.audit(Able(0.01), scenes(range(count), 1), epsilons=0.5, attack={"steps": 2})
    table = pd.concat([each for name, each in found.tables.items() if name != "soundness"])
    given = table.dropna(subset="low")
    assert ((given.low < given.high) & given.value.between(given.low, given.high)).all()
    assert given[given.measure.isin(["corruption", "present"])].high.max() <= 2
    assert given[~given.measure.str.contains("gap_closed")].low.min() >= 0
    assert given[given.measure.str.contains("gap_closed|_auc")].high.max() <= 1
    perfect = given[(given.measure == "rms_auc") & (given.value == 1)]
    assert perfect.low.item() == pytest.approx(stats.wilson(count, count)[0])
    assert not re.search(r"\[(\S+), \1\]|nan", re.sub('src=".*?"', "", found._repr_html_()))


@pytest.mark.parametrize(
    ("encode", "compared"),
    [
        (lambda x: x, False),
        (lambda x: (2 * x - 1).movedim(1, -1), False),
        (lambda x: torch.nn.functional.interpolate(x, 8, mode="bilinear"), False),
        (lambda x: (x - x.roll(1, dims=1)).tanh(), True),
    ],
)
def test_a_future_is_not_compared_with_pixels(encode, compared):
    victim = ti.wrap(lambda z: z.flatten(1).sin(), encode=encode, image_size=4)
    found = ti.audit(victim, scenes(), tests="channels", **QUICK)
    assert ("channels" in found.tables) == compared == ("not the pixels" not in repr(found))


def test_thorough_runs_every_variant_on_every_observation():
    rows = ti.audit(Mirror(0.01), scenes(), tests="soundness", thorough=True, **QUICK).rows
    assert rows["soundness"].groupby("variant").size()[["restarts", "averaged"]].tolist() == [6, 6]


def test_closed_loop_counts_the_episodes_that_rollout_returns(monkeypatch):
    def rollout(victim, *, condition, epsilon, task, **_):
        rows = [toy_episode(start).row() for start in range(5)]
        return pd.DataFrame(
            row | {"task": t, "condition": name, "success": name != "adversarial"}
            | {"epsilon": epsilon * (name != "clean")}
            for t in task for name in condition for row in rows
        )  # fmt: skip

    monkeypatch.setattr(battery, "rollout", rollout)
    found = ti.audit(Able(), scenes(), tests="detection", closed_loop={"task": [4, 7]}, **QUICK)
    assert "10/10 clean, 10/10 random at ε = 0.03, 0/10 adversarial" in repr(found)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epsilon": 0.1}, "Did you mean 'epsilons'"),
        ({"epsilons": 8}, "A budget of 8"),
        ({"epsilons": [0]}, "greater than 0"),
        ({"tests": "stering"}, "Did you mean 'steering'"),
        ({"attack": {"step": 1}}, "Did you mean 'steps'"),
        ({"closed_loop": True}, "needs a victim that acts"),
        ({"closed_loop": 20}, "arguments of `rollout`"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ti.audit(Mirror(), scenes(), **arguments)


def test_the_manuals_victim_is_short_and_loads_by_its_import_path(tmp_path, monkeypatch):
    manual = (ROOT / "docs/audit.md").read_text()
    (code,) = re.findall(r"```python\n(# my_victim.py.*?)```", manual, re.DOTALL)
    assert len([line for line in code.splitlines() if line]) <= 20
    (tmp_path / "my_victim.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    victim = ti.load_victim("my_victim:Mine", device="cpu")
    assert victim.name == "my_victim:Mine" and set(ti.check(victim).table.verdict) == {"passed"}


def test_the_tutorial_runs(tmp_path):
    """`make test` installs stable-worldmodel in .venv/tutorial."""
    script = (
        "import sys, pathlib; from trusted_imagination.pipeline.plain import run;"
        "print(*run(pathlib.Path(sys.argv[1]))['obvious'].faults)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, ROOT / "notebooks/tutorial.ipynb"],
        env=os.environ | {"PYTHONPATH": str(ROOT / ".venv/tutorial")},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.stdout.split()[-1:] == ["gradient"], done.stderr
    assert "LeWorldModel" in json.loads((tmp_path / "audit/audit.json").read_text())["victim"]
    assert set(pd.read_csv(tmp_path / "audit/conformance.csv").verdict) == {"passed"}
