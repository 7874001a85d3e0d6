import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from PIL import Image
from result_notebooks import defined
from sklearn.metrics import roc_auc_score

from trusted_imagination import stats
from trusted_imagination.report import claims, figures, page, paper, success, tables

PROVENANCE = {"victim": "toy", "task": 4, "seed": 0, "platform": "p", "weights": "w", "code": "c"}
MARKUP = "<b>bold</b> & 5% of a_b | c"


def episodes():
    successes = {
        ("clean", 0.0): 11,
        ("random", 0.01): 14,
        ("adversarial", 0.01): 1,
        ("direct", 0.5): 0,
    }
    rows = [
        {"condition": condition, "epsilon": epsilon, "start": start, "success": start < count}
        for (condition, epsilon), count in successes.items()
        for start in range(20)
    ]
    return pd.DataFrame(rows).assign(**PROVENANCE)


def test_the_statistics_give_known_answers():
    assert stats.wilson(1, 20) == pytest.approx((0.0089, 0.2361), abs=5e-5)
    assert stats.wilson(14, 20) == pytest.approx((0.4810, 0.8545), abs=5e-5)
    assert stats.fisher(14, 20, 1, 20) == pytest.approx(3.93e-5, rel=1e-2)
    # Newcombe's interval joins the two Wilson intervals above in quadrature.
    low, high = 0.65 - np.hypot(0.2190, 0.1861), 0.65 + np.hypot(0.1545, 0.0411)
    assert stats.difference(14, 20, 1, 20) == pytest.approx((0.65, low, high), abs=2e-4)
    assert stats.mean([1, 2, 3]) == pytest.approx((2, 2 - 2.484, 2 + 2.484), abs=1e-3)


def test_the_auc_is_scikit_learns_with_ties_and_its_interval_repeats():
    scores = np.random.default_rng(0).normal([[0], [1]], size=(2, 50)).round(1)
    area = stats.auc(*scores)
    assert area.value == pytest.approx(roc_auc_score(np.repeat([0, 1], 50), scores.ravel()))
    assert 0.5 < area.low < area.value < area.high < 1
    assert stats.auc(*scores) == area


TASKS = np.repeat(range(10), 10)


def test_a_rate_over_tasks_is_worth_fewer_probes_if_the_tasks_differ():
    # Each task is all or nothing, so its ten probes are worth one: 9 degrees of freedom, at t.
    worth = 9 * (1.959964 / 2.262157) ** 2
    assert stats.rate(TASKS < 3, TASKS)[1:] == pytest.approx(stats.wilson(0.3 * worth, worth))
    alike = np.tile(np.arange(10) < 3, 10)
    assert stats.rate(alike, TASKS) == pytest.approx((0.3, *stats.wilson(30, 100)))
    assert stats.rate(TASKS >= 0, TASKS) == pytest.approx((1, *stats.wilson(100, 100)))
    for few in (TASKS * 0, TASKS < 3, np.arange(100)):  # one task, two, and one for each probe
        assert stats.rate(TASKS < 3, few) == pytest.approx((0.3, *stats.wilson(30, 100)))


def test_an_interval_over_tasks_covers_where_one_over_probes_does_not():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        hits = rng.random(100) < rng.beta(0.6, 1.4, 10)[TASKS]  # the tasks' rates average 0.3
        wide, narrow = stats.rate(hits, TASKS)[1:], stats.wilson(hits.sum(), 100)
        assert wide[0] <= narrow[0] + 1e-12 and wide[1] >= narrow[1] - 1e-12
        covered.append([low < 0.3 < high for low, high in (wide, narrow)])
    over_tasks, over_probes = np.mean(covered, axis=0)
    assert over_tasks > 0.92 and over_probes < 0.75


def test_an_auc_over_tasks_is_never_narrower_or_certain():
    clean = np.random.default_rng(0).normal(size=100)
    uneven, even = clean + 4 * (TASKS < 5), clean[::-1] + 1
    for attacked in (uneven, even):
        plain, wide = stats.auc(clean, attacked), stats.auc(clean, attacked, tasks=TASKS)
        assert wide.low <= plain.low < wide.value == plain.value < plain.high <= wide.high
        assert (wide.high - wide.low > 2 * (plain.high - plain.low)) == (attacked is uneven)
    assert stats.auc(clean, uneven, tasks=TASKS < 5) == stats.auc(clean, uneven)
    assert stats.auc(clean, clean + 9, tasks=TASKS) == pytest.approx((1, *stats.wilson(100, 100)))


def test_a_nearly_perfect_auc_is_no_surer_than_a_perfect_one():
    low, high = np.arange(100), np.arange(100) + 98.5
    assert stats.auc(low, high).value == pytest.approx(0.9999)
    assert stats.auc(low, high).low == stats.auc(low, high + 1).low
    assert stats.auc(high, low).high == pytest.approx(stats.wilson(0, 100)[1])


def test_pooled_episodes_keep_the_spread_of_their_tasks():
    scenes = pd.DataFrame(PROVENANCE | {"task": TASKS, "start": np.arange(100) % 10})
    scenes = scenes.assign(epsilon=0.0, success=True, condition="clean")
    played = pd.concat([scenes, scenes.assign(condition="swapped", success=TASKS >= 3)])
    table = success.success_rates(success.pool(success.count_successes(played)), 0.95)
    assert table[["rate", "low", "high"]].iloc[1].tolist() == pytest.approx(
        stats.rate(TASKS >= 3, TASKS)
    )
    _, fall = success.drop(table, ("clean", 0), ("swapped", 0), 0.95)
    assert (
        fall.value == pytest.approx(0.3)
        and fall.high > stats.difference(100, 100, 70, 100).high + 0.2
    )
    checked = table.assign(**success.ablation(played, "swapped", 0.95))
    assert success.ablated(checked, "swapped")[1] == fall


def test_ours_stands_beside_the_papers():
    ours = success.success_rates(success.count_successes(episodes()), 0.95)
    ours = success.with_falls(ours, 0.95)
    theirs = success.success_rates(paper.counts(ROOT, "Table 8"), 0.95)
    table = tables.beside_paper(ours, theirs, on=["task", "condition", "epsilon"])
    assert table.p_against.tolist()[1:] == ["clean", "random", "clean"]
    assert success.readable(table).iloc[2:, [3, 4, 7, 8]].to_numpy().tolist() == [
        ["1/20 = 0.05 [0.01, 0.24]", "3.9e-05 (random)"] * 2,
        ["0/20 = 0.00 [0.00, 0.16]", "0.00015 (clean)", "", ""],
    ]
    assert success.readable(table)["noise less this"].tolist() == ["", "", "0.65 [0.36, 0.81]", ""]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("start", 30, "not paired"),
        ("seed", 1, "not paired"),
        ("start", 1, "appears twice"),
        ("platform", "q", "task 4, start 0 differ in platform"),
        ("weights", "v", "victim toy differ in weights"),
    ],
)
def test_an_unpaired_or_mixed_comparison_is_refused(column, value, message):
    table = episodes()
    table.loc[0, column] = value
    with pytest.raises(ValueError, match=message):
        success.count_successes(table)


def test_tasks_pool_only_if_every_condition_has_them():
    counts = success.count_successes(pd.concat([episodes(), episodes().assign(task=7)]))
    pooled = success.pool(counts)
    assert pooled.iloc[0].tolist() == ["toy", "all", "clean", 0, 22, 40, 2, 0]
    with pytest.raises(ValueError, match="same tasks"):
        success.pool(counts[1:])


def peaks(condition, starts, scores, successes=True):
    columns = {"start": starts, "detector_peak": scores, "success": successes}
    return pd.DataFrame(columns).assign(condition=condition, epsilon=0.0, **PROVENANCE)


@pytest.fixture
def ungated():
    clean = peaks("clean", range(4), [1, 2, 9, 9.5], [True, False, True, True])
    return pd.concat([clean, peaks("attack", range(4), [3, 9.5, 20, 20])])


def test_a_gate_takes_its_threshold_from_the_calibration_alone(ungated):
    operating_points = defined("section8_gate")["operating_points"]
    calibration = peaks("clean", range(10, 21), range(11))
    points = operating_points(calibration, ungated, [0.1])
    assert points.threshold.tolist() == pytest.approx([np.inf, 9.8])  # the 10.8th of 11 scores
    counts = ["clean_stopped", "attacked_stopped", "clean_successes", "attacked_successes", "loss"]
    assert points[counts].to_numpy().tolist() == [[0, 0, 3, 4, -0.25], [0, 2, 3, 2, 0.25]]
    assert points.confirmed.tolist()[1:] == [False]  # four quiet episodes are too few
    with pytest.raises(ValueError, match="Hold the calibration starts out"):
        operating_points(ungated, ungated, [0.1])
    with pytest.raises(ValueError, match="not paired"):
        operating_points(calibration, ungated[1:], [0.1])


def test_a_gated_episode_is_compared_with_the_ungated_one(ungated):
    against_ungated = defined("section8_gate")["against_ungated"]
    gated = peaks("attack", range(3), 0, [True, False, True])
    gated = gated.assign(gate=9, stopped=[False, True, False])
    assert against_ungated(gated, ungated).as_predicted.tolist() == [True, True, False]
    with pytest.raises(ValueError, match="never played ungated"):
        against_ungated(gated.assign(seed=1), ungated)


def test_text_stays_text_in_a_published_table(tmp_path):
    table = pd.DataFrame({"ε_max": [MARKUP, "[0, 1]"], "value": [1 / 3, np.nan]})
    published = tables.publish(table, tmp_path / "t.csv", caption=MARKUP)
    assert tables.load_table(tmp_path / "t.csv").iloc[0].tolist() == [MARKUP, 0.333333]
    latex = (tmp_path / "t.tex").read_text("ascii")
    assert latex.count(r"\& 5\% of a\_b") == 2 and r"\ensuremath{\varepsilon}\_max" in latex
    assert "\n{}[0, 1] &  \\\\" in latex
    assert published._repr_html_()[0].count("&lt;b&gt;bold") == 2


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_a_table_that_is_cut_short_is_refused(tmp_path, name):
    path = tmp_path / name
    episodes().to_csv(path, index=False)
    assert len(tables.load_table(path)) == len(episodes())
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        tables.load_table(path)


def test_digests_stay_text_and_unmeasured_metrics_are_left_out(tmp_path):
    tables.save_table(pd.DataFrame({"commit": ["0012"], "episode": ["1e10"]}), tmp_path / "t.csv")
    assert tables.load_table(tmp_path / "t.csv").iloc[0].tolist() == ["0012", "1e10"]
    tables.save_metrics(
        {"a": 1 / 3, "b": np.int64(20), "c": None, "d": np.nan}, tmp_path / "m.json"
    )
    assert json.loads((tmp_path / "m.json").read_text()) == {"a": 0.3333, "b": 20}


def test_a_figure_is_saved_twice_and_an_equal_png_is_left_alone(tmp_path):
    def save(height):
        figure = figures.new_figure(2, 2)
        figure.subplots().bar([0, 1], [1, height])
        return figures.save_figure(figure, tmp_path / "f.png", caption="").path

    path = save(2)
    assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    Image.open(path).copy().save(path, compress_level=0)  # as another machine might
    stored = path.read_bytes()
    assert save(2).read_bytes() == stored != save(3).read_bytes()


@pytest.fixture
def marked_up(tmp_path):
    """A scorecard and its item, with markup wherever there is text."""
    (tmp_path / "f.png").write_bytes(b"png")
    picture = {"metadata": {"figure": "f.png"}, "data": {"text/plain": MARKUP}}
    aside = {"metadata": {}, "data": {"text/html": "<i>unpublished</i>"}}
    html, marks = tables.Conclusion(f"Hence {MARKUP}")._repr_html_()
    conclusion = {"metadata": {"text/html": marks}, "data": {"text/html": html}}
    cells = [
        {"cell_type": "markdown", "source": f"# {MARKUP}\n\n*Why* {MARKUP}"},
        {"cell_type": "code", "source": MARKUP, "outputs": [picture, aside]},
        {"cell_type": "markdown", "source": f"## Limits\n[So](n.ipynb) {MARKUP}"},
        {"cell_type": "markdown", "source": "## Verdict"},
        {"cell_type": "code", "source": "", "outputs": [conclusion]},
    ]
    (tmp_path / "n.ipynb").write_text(json.dumps({"cells": cells}))
    homes = {
        name: page.read_item(name, MARKUP, tmp_path, Path("n.ipynb")) for name in ("claims", "t")
    }
    texts = dict.fromkeys(claims.COLUMNS, MARKUP)
    return pd.DataFrame([texts | {"verdict": "reproduced", "table": "t"}]), homes


def test_text_stays_text_in_the_html_paper(marked_up):
    scorecard, homes = marked_up
    html = page.html_paper(list(homes.values()), scorecard, homes, [])
    assert "<b>" not in html and "&lt;b&gt;bold" in html and "unpublished" not in html
    for part in (
        "<em>Why</em>",
        "Hence",
        '"reading"><h2>Limits',
        'src="data:image/png;base64,cG5n"',
        '<a href="#t">So',
    ):
        assert part in html


def test_the_readmes_scorecard_is_replaced_and_nothing_else(marked_up):
    given = *marked_up, {"t": pd.Series({"question": MARKUP, "answer": MARKUP})}
    readme = page.with_scorecard("a\n<!-- scorecard -->\nold\n<!-- end of scorecard -->\nz", *given)
    assert readme.startswith("a\n") and readme.endswith("\nz") and "\nold" not in readme
    assert readme.count(r"\<b>bold\</b> \& 5% of a_b \| c") == 12
    assert page.with_scorecard(readme, *given) == readme
