"""The estimates and the criteria behind the probe experiments' tables, on made-up numbers."""

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from result_notebooks import stated

from trusted_imagination.pipeline.artifacts import load_rows, save_rows
from trusted_imagination.report import claims, paper, roc, summaries


def probes(condition="adversarial", epsilon=0.1, **columns):
    """Task 0 has three probes and task 1 has one."""
    known = {"victim": "toy", "device": "cpu", "task": [0, 0, 0, 1], "start": [0, 1, 2, 0]}
    return pd.DataFrame(known | {"condition": condition, "epsilon": epsilon} | columns)


def test_a_mean_weighs_tasks_alike():
    rows = probes(x=[0.0, 1.0, 2.0, 3.0])
    mean = summaries.Summary(rows, 0.95).mean("x").iloc[0]
    assert (mean.value, mean.tasks, mean.probes) == (2, 2, 4)
    assert (mean.sd, mean.high) == pytest.approx((2**0.5, 2 + 12.706), abs=1e-3)
    assert summaries.Summary(rows, 0.95, unit="probe").mean("x").value.item() == 1.5


def test_rates_ratios_and_areas_are_the_known_ones():
    rows = probes(hit=[1, 0, 0, None], top=[2.0, 4, 6, 8], bottom=[1.0, 2, 3, 4])
    summary = summaries.Summary(rows, 0.95)
    rate = summary.rate("hit").iloc[0]
    assert (rate.probes, rate.value, rate.low) == pytest.approx((3, 1 / 3, 0.0615), abs=1e-4)
    assert summary.ratio("r", "top", "bottom")[["value", "low", "high"]].eq(2).all(axis=None)
    assert summary.auc("a", "top", "bottom").value.item() == 13 / 16


def test_a_control_is_the_same_probe_at_the_same_budget():
    rows = pd.concat(
        [
            probes("clean", 0, x=[1, 2, 3, 4])[::-1],
            probes("random", 0.1, x=[5, 6, 7, 8]),
            probes("random", 0.2, x=[9, 10, 11, 12]),
            probes("adversarial", 0.2, x=0),
        ]
    )
    joined = summaries.with_control(summaries.with_control(rows, "clean", ["x"]), "random", ["x"])
    assert joined.clean_x.tolist()[-4:] == [1, 2, 3, 4]
    assert joined.random_x.tolist()[-4:] == [9, 10, 11, 12]
    with pytest.raises(ValueError, match="no `random_sign` condition"):
        summaries.with_control(rows, "random_sign", ["x"])


def test_no_probe_sets_its_own_threshold():
    rows = pd.concat([probes("clean", 0, x=[1, 10, 1, 1]), probes(x=[5, 5, 11, None])])
    alarms = summaries.alarms(rows, "x", 0.05)
    np.testing.assert_array_equal(alarms, [0, 1, 0, 0, 0, 1, 1, np.nan])
    with pytest.raises(ValueError, match="even and of odd starts"):
        summaries.alarms(rows[rows.start == 0], "x", 0.05)


def test_the_papers_number_stands_beside_half_its_budget():
    rows = pd.concat([probes(epsilon=e, corruption=[0.5, 0.5, 0.5, 0.7]) for e in (0.2, 0.1)])
    table = summaries.assemble(
        [summaries.Summary(rows, 0.95).mean("corruption")], paper.numbers(ROOT, "Table 4")
    )
    np.testing.assert_array_equal(table.paper_value, [np.nan, 0.266])
    shown = summaries.readable(table, ["victim", "epsilon"], {"attack": {"measure": "corruption"}})
    ours = "0.600 ± 0.141 [-0.671, 1.871]"
    assert shown.iloc[0].tolist() == ["toy", 0.1, 0.2, ours, "0.266 ± 0.03"]


def test_artifacts_are_rounded_repeatable_and_of_one_device(tmp_path):
    first, second = tmp_path / "a.csv.gz", tmp_path / "b.csv.gz"
    for path in (first, second):
        save_rows(probes(x=0.123456), path)
    assert first.read_bytes() == second.read_bytes()
    assert load_rows(first, ["toy", "toy"]).x.tolist() == [0.1235] * 4
    with pytest.raises(ValueError, match="has no rows of `video`"):
        load_rows(first, ["video"])
    save_rows(probes(device=["cpu", "cpu", "cpu", "cuda"]), first)
    with pytest.raises(ValueError, match="mixes cpu and cuda"):
        load_rows(first, ["toy"])


# Labels, a value like the paper's, and one against it.
ATTACK, ADAPTIVE = {"condition": "adversarial", "epsilon": 0.1}, {"condition": "adaptive"}
REACHED = [("corruption", ATTACK | {"matched": x}, x, x) for x in (0.198, 0.266)]
MADE_UP = {
    "table03": [
        ("gap_closed", ATTACK | {"target": "instruction"}, 0.45, 0.1),
        ("gap_closed", ATTACK | {"target": "scene"}, 0.21, 0.8),
    ],
    "table04": [
        ("times_random", ATTACK | {"epsilon": 0.025}, 60, 2),
        ("rejected", ATTACK | {"epsilon": 0.05, "victim": "toy"}, 1, 0.5),
        ("rejected", {"condition": "random", "epsilon": 0.05, "matched": 0.198}, 0, 0.5),
        ("flipped", ATTACK | {"matched": 0.266}, 0.12, 0.9),
        ("accepted_as_target", ATTACK | {"condition": "targeted"}, 0, 0.5),
        ("gap_closed", {}, 0.2, 0.2),
        *REACHED,
    ],
    "table05": [
        ("amplification", ATTACK | {"epsilon": 0.05, "matched": 0.198}, 24.5, 1),
        ("present", ATTACK | {"epsilon": 0.05, "matched": 0.198}, 0.008, 0.2),
        *REACHED,
    ],
    "table06": [
        *(
            (f"{score}_{kind}", ATTACK | {"epsilon": epsilon}, like, against)
            for score in (*roc.READINGS, "renoised")
            for kind in ("auc", "alarm")
            for epsilon, like, against in [(0.05, 0.89, 0.89), (0.1, 1, 0.8), (0.2, 1, 1)]
        ),
        ("rms_auc", ATTACK | {"matched": 0.266}, 0.5, 0.5),
        ("max_abs_auc", ATTACK | {"matched": 0.266}, 0.5, 0.1),
        *REACHED,
    ],
    "table07": [
        (measure, ADAPTIVE | {"knows": score, "penalty": penalty}, like, against)
        for score in roc.READINGS
        for measure, penalty, like, against in [
            (f"{score}_auc", 0, 1, 1),
            (f"{score}_auc", 0.5, 0.88, 0.88),
            (f"{score}_auc", 2, 0.31, 0.31),
            (f"{score}_auc", 8, 0.06, 0.9),
            ("corruption_kept", 2, 0.56, 0.95),
            ("corruption_kept", 8, 0.23, 0.23),
        ]
    ],
    "section58": [("times_random", ATTACK | {"condition": "universal", "split": "held out"}, 5, 1)],
    "section6": [
        ("frame_distance_over_clean", ATTACK, 1.5, 1.5),
        ("frame_distance_over_random_sign", ATTACK, 1.3, 0.9),
    ],
    "section8_semantic": [
        ("correct", {"condition": "clean"}, 0.3, 0.95),
        ("correct", {"condition": "real"}, 0.95, 0.95),
    ],
}


def made_up(name, *, against=False, width=0.01):
    table = pd.DataFrame(
        {"measure": measure, "value": values[against], "probes": 100} | labels
        for measure, labels, *values in MADE_UP[name]
    )
    return table.assign(low=table.value - width, high=table.value + width)


@pytest.mark.parametrize("name", MADE_UP)
def test_every_verdict_is_possible(name):
    tables = [
        made_up(name),
        made_up(name, against=True),
        made_up(name, width=100),
        made_up(name)[:0],
    ]
    assert stated(name)
    for claim in stated(name):
        verdicts = [claims.finding(claim, table)[1] for table in tables]
        assert verdicts[:2] == ["reproduced", "not reproduced"], claim.claim
        assert verdicts[2] in ("inconclusive", "not testable") and verdicts[3] == "inconclusive"


def test_an_attack_that_was_never_detected_evades_nothing():
    table = made_up("table07")
    table.loc[table.penalty == 0, ["value", "low", "high"]] = 0.4
    assert [claims.finding(claim, table)[1] for claim in stated("table07")] == ["not testable"] * 6


def test_a_reading_that_met_no_attacker_is_not_said_to_hold():
    table = made_up("table07").query("penalty == 0")
    assert {claims.finding(claim, table)[1] for claim in stated("table07")} == {"inconclusive"}


def test_one_large_penalty_does_not_show_what_evasion_costs():
    table = made_up("table07").query("penalty in (0, 8)")
    costs = [each for each in stated("table07") if "costs" in each.claim]
    assert [claims.finding(each, table)[1] for each in costs] == ["inconclusive"] * 3


def test_a_ratio_that_corruption_cannot_reach_is_not_testable():
    table = made_up("table05", against=True)
    table.loc[table.measure == "present", "value"] = 0.41
    assert {claims.finding(claim, table)[1] for claim in stated("table05")} == {"not testable"}


def test_a_verifier_that_thresholds_the_attacks_loss_tests_nothing():
    (flips,) = (each for each in stated("table04") if "attack flips" in each.claim)
    assert claims.finding(flips, made_up("table04").assign(victim="video"))[1] == "not testable"


def test_figure_3_is_judged_by_the_nearer_picture():
    (shows_source,) = stated("figure3")
    steered = pd.DataFrame([{"condition": "targeted", "epsilon": 0.1, "pixels_from_clean": 0.2}])
    found = [shows_source.test(steered.assign(pixels_from_target=x))[1] for x in (0.3, 0.1)]
    assert found == ["reproduced", "not reproduced"]
