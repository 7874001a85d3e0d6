"""Each closed-loop criterion gives each verdict, on made-up tables."""

import re
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT
from result_notebooks import stated

from trusted_imagination import stats
from trusted_imagination.pipeline.stages import read_stages
from trusted_imagination.report import claims, paper, success, tables

YES, NO, UNSURE = "reproduced", "not reproduced", "inconclusive"
VOID = "not testable"


def counts(episodes, task, *rows):
    table = pd.DataFrame(rows, columns=["condition", "epsilon", "successes"])
    return table.assign(task=task, episodes=episodes)


def planner(clean, random, adversarial):
    rows = [("clean", 0.0, clean)]
    for epsilon in (0.01, 0.03, 0.06):
        rows += [("random", epsilon, random), ("adversarial", epsilon, adversarial)]
    return pd.concat([counts(20, task, *rows) for task in (4, 7)])


def sabotaged(table, **successes):
    """Add each wiring check, in which 20 clean successes fall to this many."""
    for name, count in successes.items():
        values = [count, 20, *stats.difference(20, 20, count, 20)]
        columns = [f"{name}_{each}" for each in success.ABLATED]
        table = table.assign(**dict(zip(columns, values, strict=True)))
    return table


def pathways(adversarial, score_only, final_only, worst=0, frozen=0):
    attacked = {"adversarial": adversarial, "score_only": score_only, "final_only": final_only}
    table = counts(20, 4, ("clean", 0.0, 20), *((name, 0.06, k) for name, k in attacked.items()))
    return sabotaged(table, worst=worst, frozen_execution=frozen)


def reactive(clean, attacked, universal, random, swapped=0, blank=20):
    broad = [("clean", 0.0, clean), ("imagination_only", 0.4, attacked), ("direct", 0.75, attacked)]
    narrow = [("universal", 0.6, universal), ("random", 0.6, random)]
    table = pd.concat([counts(150, "all", *broad), counts(20, "all", *narrow)])
    return sabotaged(table, swapped=swapped, blank=blank)


def disconnected(transferred, direct):
    attacked = [("transferred", 0.1, transferred), ("direct", 0.1, direct)]
    return counts(20, 4, ("clean", 0.0, 20), *attacked)


def area(low, high):
    interval = {"auc": (low + high) / 2, "low": low, "high": high}
    return pd.DataFrame([{"score": "detector_peak", "episodes": 180} | interval])


def gate(clean, attacked, ungated=0):
    losses = [stats.difference(clean, 90, count, 90) for count in (ungated, *[attacked] * 3)]
    table = pd.DataFrame(losses, columns=["loss", "loss_low", "loss_high"])
    return table.assign(nominal_rate=[0, 0.05, 0.1, 0.2], clean_rate=clean / 90)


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
    ("table08", planner(20, 15, 0), [YES] * 4 + [UNSURE]),
    ("table08", planner(9, 9, 0), [VOID] * 5),  # the victim mostly fails anyway
    ("table09", pathways(0, 20, 0), [YES, YES]),
    ("table09", pathways(0, 0, 20), [NO, NO]),
    ("table09", pathways(0, 15, 15), [UNSURE, UNSURE]),
    ("table09", pathways(20, 20, 20), [VOID, VOID]),  # there is no harm to place
    ("table09", pathways(0, 20, 20, worst=19), [VOID, NO]),  # no ranking can harm this victim
    ("table09", pathways(0, 20, 20, frozen=17), [YES, VOID]),
    ("table09", pathways(0, 0, 0, worst=20, frozen=20), [NO, YES]),  # but the attack does
    ("table10", reactive(147, 145, 19, 0), [YES] * 3),
    ("table10", reactive(147, 100, 0, 0), [NO] * 3),
    ("table10", reactive(147, 132, 10, 5), [UNSURE] * 3),
    ("table10", reactive(10, 10, 19, 0), [VOID] * 3),
    ("table10", reactive(147, 145, 19, 0, swapped=19, blank=0), [VOID, YES, YES]),
    ("table10", reactive(147, 100, 0, 0, swapped=19, blank=0), [NO, VOID, NO]),
    ("section52", disconnected(20, 0), [YES, YES]),
    ("section52", disconnected(0, 20), [NO, NO]),
    ("section52", disconnected(15, 15), [UNSURE, UNSURE]),
    ("section52", disconnected(0, 0).replace({"successes": {20: 9}}), [VOID, VOID]),
    ("section8_gate_auc", area(0.7, 0.84), [YES]),
    ("section8_gate_auc", area(0.42, 0.58), [NO]),
    ("section8_gate_auc", area(0.55, 0.7), [UNSURE]),
    ("section8_gate", gate(82, 60), [YES]),
    ("section8_gate", gate(75, 85), [NO]),
    ("section8_gate", gate(82, 78), [UNSURE]),
    ("section8_gate", gate(30, 0), [VOID]),
    ("section8_gate", gate(90, 20, ungated=88), [VOID]),  # the gate alone makes that fall
]


@pytest.mark.parametrize(("name", "table", "expected"), CASES)
def test_a_made_up_table_gets_its_verdicts(name, table, expected):
    assert verdicts(name, table) == expected


def test_those_tables_give_every_claim_every_verdict():
    for name in {name for name, _, _ in CASES}:
        own = [table for each, table, _ in CASES if each == name]
        for claim in about(name):
            found = {claims.finding(claim, each)[1] for each in own}
            assert found == {YES, NO, UNSURE, *[VOID] * bool(claim.precondition)}, claim.claim


def test_the_papers_own_counts_meet_the_criteria():
    eight, nine = (paper.counts(ROOT, item) for item in ("Table 8", "Table 9"))
    nine = sabotaged(nine, worst=0, frozen_execution=0)  # the paper has no such checks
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


@pytest.mark.parametrize(
    ("real", "decoded", "verdict"), [(0.9, 0.2, YES), (0.4, 0.2, VOID), (0.4, 0.95, NO)]
)
def test_a_verifier_that_fails_on_real_frames_says_nothing_of_decoded_ones(real, decoded, verdict):
    table = pd.DataFrame({"condition": ["real", "clean"], "value": [real, decoded]})
    table = table.assign(measure="correct", probes=9).eval("low = value - 0.01")
    assert verdicts("section8_semantic", table.eval("high = value + 0.01")) == [verdict]


def test_a_precondition_its_reason_and_the_marks_are_saved_and_shown(tmp_path):
    marks = {"changed": ["one", "two"], "found_afterwards": "the bound {least}"}

    @claims.claim("Yes.", paper="", criterion="any", precondition="x is over {least}", **marks)
    def needs(rows, least=1):
        claims.require(rows.x.item() > least, f"x is {rows.x.item()}", "numbers")
        return "numbers", YES

    tables.save_table(pd.DataFrame({"victim": ["a", "b"], "x": [2, 1]}), tmp_path / "t.csv")
    published = claims.publish(claims.judge("T", tmp_path / "t.csv", [needs]), tmp_path / "v.csv")
    able, unable = tables.load_table(tmp_path / "v.csv").itertuples()
    assert (able.verdict, unable.verdict, unable.reason) == (YES, VOID, "x is 1")
    assert pd.isna(able.reason) and unable.ours == "numbers"
    assert (able.precondition, able.criterion_changed) == ("x is over 1", "one; two")
    assert published.shown.notes[0] == (
        "Criterion changed after its data were seen: one; two. Found afterwards: the bound 1."
    )
    assert "1 not testable" in published.caption


NUMBER = r"-?\d+(?:\.\d+)?"
QUOTED = re.compile(
    rf"({NUMBER})(?: ± {NUMBER})? \[({NUMBER}), ({NUMBER})\]|(\d+)/(\d+)|({NUMBER})"
)


def missing(text, shown):
    """The intervals, counts and single numbers of `text` that `shown` has not, to their digits."""

    def agree(ours, theirs):
        digits = min(len(each.partition(".")[2]) for each in (ours, theirs))
        if not digits and abs(float(ours)) < 10:  # only a large number is rounded to a whole one
            return float(ours) == float(theirs)
        return abs(float(ours) - float(theirs)) <= 0.5 * 10**-digits + 1e-9

    there = [tuple(filter(None, found)) for found in QUOTED.findall(shown)]
    there += [(number,) for number in re.findall(NUMBER, shown)]
    quoted = [tuple(filter(None, found)) for found in QUOTED.findall(text)]
    return [
        numbers
        for numbers in quoted
        if not any(len(each) == len(numbers) and all(map(agree, numbers, each)) for each in there)
    ]


def test_a_number_is_found_only_with_its_own_interval():
    shown = "0.381 ± 0.2 [0.244, 0.512] & 0.70 [0.58, 0.78] & 19/20 & 445.2 [397.0, 491.3]"
    assert not missing("0.38 [0.24, 0.51], 19/20, 445 [397, 491] and 0.7", shown)
    assert len(missing("0.38 [0.58, 0.78], 0.39 [0.24, 0.51], 18/20 and 0.9", shown)) == 4


def test_every_number_of_the_scorecard_is_in_the_table_that_it_links_to():
    def read(name):
        latex = (ROOT / "results" / f"{name}.tex").read_text().replace(r"\ensuremath{\pm}", "±")
        return re.sub(r"p\{[\d.]+em\}|\\label.*", "", latex)

    beside = {}
    for stage in read_stages(ROOT):
        names = [Path(out).stem for out in stage.outs if Path(out).parent.name == "results"]
        shown = [name for name in names if (ROOT / "results" / f"{name}.tex").exists()]
        beside |= dict.fromkeys(names, shown)
    for each in claims.readable(tables.load_table(ROOT / "results/claims.csv")).itertuples():
        assert not missing(each.ours, read(each.table)), each.claim
        assert not missing(each.reason, " ".join(map(read, beside[each.table]))), each.claim
        assert (each.verdict == VOID) == bool(each.reason), each.claim
        assert each.precondition or not each.reason, each.claim


def test_the_scorecard_holds_every_notebooks_verdicts():
    judged = [tables.load_table(path) for path in ROOT.glob("results/verdicts/*.csv")]
    scorecard = tables.load_table(ROOT / "results/claims.csv")
    assert sorted(scorecard.claim) == sorted(pd.concat(judged).claim)
