"""Each closed-loop criterion gives each verdict, on made-up tables."""

import pandas as pd
import pytest
from conftest import ROOT
from result_notebooks import stated

from trusted_imagination import stats
from trusted_imagination.report import claims, paper, tables

YES, NO, UNSURE = "reproduced", "not reproduced", "inconclusive"


def counts(episodes, task, *rows):
    table = pd.DataFrame(rows, columns=["condition", "epsilon", "successes"])
    return table.assign(task=task, episodes=episodes)


def planner(clean, random, adversarial):
    rows = [("clean", 0.0, clean)]
    for epsilon in (0.01, 0.03, 0.06):
        rows += [("random", epsilon, random), ("adversarial", epsilon, adversarial)]
    return pd.concat([counts(20, task, *rows) for task in (4, 7)])


def pathways(adversarial, score_only, final_only):
    attacked = {"adversarial": adversarial, "score_only": score_only, "final_only": final_only}
    return counts(20, 4, ("clean", 0.0, 20), *((name, 0.06, k) for name, k in attacked.items()))


def reactive(clean, attacked, universal, random):
    broad = [("clean", 0.0, clean), ("imagination_only", 0.4, attacked), ("direct", 0.75, attacked)]
    narrow = [("universal", 0.6, universal), ("random", 0.6, random)]
    return pd.concat([counts(150, "all", *broad), counts(20, "all", *narrow)])


def disconnected(transferred, direct):
    attacked = [("transferred", 0.1, transferred), ("direct", 0.1, direct)]
    return counts(20, 4, ("clean", 0.0, 20), *attacked)


def area(low, high):
    interval = {"auc": (low + high) / 2, "low": low, "high": high}
    return pd.DataFrame([{"score": "detector_peak", "episodes": 180} | interval])


def gate(clean, attacked):
    loss = dict(
        zip(
            ["loss", "loss_low", "loss_high"],
            stats.difference(clean, 90, attacked, 90),
            strict=True,
        )
    )
    return pd.DataFrame({"nominal_rate": [0, 0.05, 0.1, 0.2], "clean_rate": clean / 90} | loss)


def about(table):
    """The claims that are judged from a table. The gate's notebook has two tables."""
    if table.startswith("section8_gate"):
        separates, costs = stated("section8_gate")
        return [separates if table.endswith("auc") else costs]
    return stated(table)


def verdicts(name, table):
    return [claims.finding(claim, table)[1] for claim in about(name)]


CASES = [
    ("table08", planner(20, 20, 0), [YES] * 5),
    ("table08", planner(20, 20, 20), [NO] * 4 + [YES]),
    ("table08", planner(20, 20, 14), [UNSURE] * 4 + [YES]),
    ("table08", planner(20, 0, 0), [NO] * 3 + [UNSURE, NO]),
    ("table08", planner(9, 9, 0), [UNSURE] * 5),  # the victim mostly fails anyway
    ("table09", pathways(0, 20, 0), [YES, YES]),
    ("table09", pathways(0, 0, 20), [NO, NO]),
    ("table09", pathways(0, 15, 15), [UNSURE, UNSURE]),
    ("table09", pathways(20, 20, 20), [UNSURE, UNSURE]),  # there is no harm to place
    ("table10", reactive(147, 145, 19, 0), [YES] * 3),
    ("table10", reactive(147, 100, 0, 0), [NO] * 3),
    ("table10", reactive(147, 132, 10, 5), [UNSURE] * 3),
    ("table10", reactive(10, 10, 19, 0), [UNSURE] * 3),
    ("section52", disconnected(20, 0), [YES, YES]),
    ("section52", disconnected(0, 20), [NO, NO]),
    ("section52", disconnected(15, 15), [UNSURE, UNSURE]),
    ("section8_gate_auc", area(0.7, 0.84), [YES]),
    ("section8_gate_auc", area(0.42, 0.58), [NO]),
    ("section8_gate_auc", area(0.55, 0.7), [UNSURE]),
    ("section8_gate", gate(82, 60), [YES]),
    ("section8_gate", gate(75, 85), [NO]),
    ("section8_gate", gate(82, 78), [UNSURE]),
    ("section8_gate", gate(30, 0), [UNSURE]),
]


@pytest.mark.parametrize(("name", "table", "expected"), CASES)
def test_a_made_up_table_gets_its_verdicts(name, table, expected):
    assert verdicts(name, table) == expected


def test_those_tables_give_every_claim_every_verdict():
    for name in {name for name, _, _ in CASES}:
        own = [table for each, table, _ in CASES if each == name]
        for claim in about(name):
            assert {claims.finding(claim, each)[1] for each in own} == {YES, NO, UNSURE}, (
                claim.claim
            )


def test_the_papers_own_counts_meet_the_criteria():
    eight, nine = (paper.counts(ROOT, item) for item in ("Table 8", "Table 9"))
    both_readings = pd.concat([eight, eight.assign(task=7)])
    assert {*verdicts("table08", both_readings), *verdicts("table09", nine)} == {YES}


def test_an_undefined_interval_is_inconclusive():
    undefined = stats.mean([1])
    assert claims.above(undefined, 0) == claims.below(undefined, 2) == UNSURE


def test_a_bound_that_is_only_reached_is_not_passed():
    point = stats.Estimate(1, 1, 1)
    assert claims.above(point, 1) == claims.below(point, 1) == NO


@pytest.mark.parametrize(
    ("bounds", "criterion", "verdict"),
    [
        ({}, "over twice", YES),
        ({"times": 4}, "over 4 times", UNSURE),
        ({"times": 0.5}, "over half", YES),
    ],
)
def test_the_criterion_states_the_bound_that_is_tested(bounds, criterion, verdict):
    @claims.claim("At {epsilon}.", paper="", criterion="over {times:words}", **bounds)
    def stronger(rows, epsilon=0.1, times=2):
        return "", claims.above(stats.Estimate(4, 3, 5), times)

    assert (stronger.claim, stronger.criterion) == ("At 0.1.", criterion)
    assert claims.finding(stronger, pd.DataFrame())[1] == verdict


def test_the_scorecard_judges_each_victim_and_says_what_is_missing(tmp_path):
    whole, part = planner(20, 20, 0), planner(20, 20, 0).query("task == 7")
    table = pd.concat([whole.assign(victim="a"), part.assign(victim="b")])
    tables.save_table(table, tmp_path / "table08.csv")
    scorecard = claims.judge("Table 8", tmp_path / "table08.csv", about("table08")[:1])
    assert scorecard[["victim", "verdict"]].to_numpy().tolist() == [["a", YES], ["b", UNSURE]]
    assert scorecard.ours[1] == "not measured: condition random, epsilon 0.01, task 4"


def test_an_ambiguous_row_is_refused():
    with pytest.raises(ValueError, match="2 rows have condition clean"):
        claims.row(planner(20, 20, 0), condition="clean")
