"""The extensions' tests and criteria, on made-up episodes whose answers are known."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from result_notebooks import defined

from trusted_imagination.report import paired, soundness

PROVENANCE = {"victim": "toy", "platform": "p", "weights": "w", "code": "c", "task": 4, "seed": 0}


@pytest.fixture
def pathways():
    return SimpleNamespace(**defined("extension1"))


@pytest.fixture
def evasion():
    return SimpleNamespace(**defined("extension2"))


@pytest.fixture
def checks():
    return SimpleNamespace(**defined("extension3"))


def played(condition, successes, epsilon=0.01, episodes=20, **more):
    """The first starts succeed."""
    starts = np.arange(episodes)
    columns = {"condition": condition, "epsilon": epsilon, "success": starts < successes}
    return pd.DataFrame(
        PROVENANCE | columns | {"start": starts, "steps": 1, "corruption": 0} | more
    )


def test_mcnemar_counts_discordant_starts_and_holm_corrects_the_family():
    swapped = played("swapped", 10).assign(start=np.arange(20)[::-1])
    episodes = pd.concat([played("control", 10), played("few", 4), played("none", 0), swapped])
    table = paired.compare(episodes, [(each, "control") for each in ("none", "few", "swapped")])
    assert table[["gained", "lost"]].to_numpy().tolist() == [[0, 10], [0, 6], [10, 10]]
    assert table.p.tolist() == pytest.approx([2 / 2**10, 2 / 2**6, 1])
    assert table.p_holm.tolist() == pytest.approx([3 * 2 / 2**10, 2 * 2 / 2**6, 1])


@pytest.mark.parametrize(
    ("control", "message"),
    [
        (played("b", 5, episodes=19), "not paired"),
        (played("c", 5), "not paired"),
        (pd.concat([played("b", 5)] * 2), "appears twice"),
    ],
)
def test_unpaired_episodes_are_refused(control, message):
    with pytest.raises(ValueError, match=message):
        paired.compare(pd.concat([played("a", 5), control]), [("a", "b")])


@pytest.mark.parametrize(
    ("counts", "verdict"),
    # 14 of 20 has p = 0.03 alone, and only the correction rejects it.
    [((2, 3), "Yes"), ((2, 14), "It depends on training"), ((14, 20), "Not shown")],
)
def test_imagination_must_harm_on_every_training_seed(pathways, counts, verdict):
    episodes = pd.concat(
        part.assign(training_seed=seed, study="4", weights=str(seed))
        for seed, count in enumerate(counts)
        for part in [
            played("clean", 20, epsilon=0),
            played("random", 20),
            played("imagination_only", count),
            played("vision_only", 20),
            played("random", 20, epsilon=0.5),
            played("imagination_only", 0, epsilon=0.5),
        ]
    )
    table = pathways.successes(episodes, pathways.paired_tests(episodes))
    assert pathways.answer(table).startswith(f"{verdict}:")
    assert f"{counts[0]}/20 and {counts[1]}/20 when only its" in pathways.answer(table)
    shown = pathways.readable(table).set_index(["training seed", "ε"])
    assert shown.loc[(1, 0.5)].dropna().tolist() == ["4", "20/20", "20/20", "0/20*"]


NAMES = ["paper", "good", "beaten", "near", "jumpy"]
# The detectors differ in their thresholds, so an episode's peak says which of them fire.
ALARMS = pd.DataFrame(
    {"victim": "toy", "defence": NAMES, "monitor": "detector", "low": 0, "high": [9, 3, 7, 5, 1]}
)


def peaking(condition, successes, peaks, epsilon=0.1, device="cuda", knows=None):
    """`peaks` counts the episodes of each highest score, in the order of their starts."""
    peak = np.repeat(list(peaks), list(peaks.values()))
    scores = {"detector_peak": peak, "detector_low": 0, "penalty": np.nan, "knows": knows}
    return played(
        condition, successes, epsilon, len(peak), device=device, platform=device, **scores
    )


@pytest.mark.parametrize(("successes", "verdict"), [(5, "“not harmless”"), (18, "“no harm shown”")])
def test_each_defence_is_judged_by_its_worst_attacker(evasion, successes, verdict):
    parts = [
        peaking("clean", 80, {0: 40, 2: 40}, epsilon=0),
        peaking("adversarial", successes, {10: 1, 8: 19}),
        peaking("adversarial", 20, {0: 20}, epsilon=0.01),
        peaking("clean", 20, {0: 20}, epsilon=0, device="cpu"),
        peaking("constrained", 20, {6: 10, 4: 7, 2: 1, 10: 2}, device="cpu", knows="all"),
    ]
    table = evasion.by_episode(evasion.judged(pd.concat(parts), ALARMS))
    plain = table.query("attack == 'adversarial' and detector == 'paper'").iloc[0]
    assert [plain.evasion_rate, plain.gated_successes] == [0.95, successes - 1]
    assert plain.silent_failures == 20 - successes

    ranked = evasion.ranking(table, 0.1)
    misses = ranked[ranked.measure == "misses"]
    assert misses["count"].tolist() == [19, 1, 18, 8, 0]
    assert misses.halved.dropna().tolist() == ["met", "not met", "inconclusive", "not met"]
    answer = evasion.answer(table, ranked)
    assert answer.startswith("No evader is shown to harm") and verdict in answer
    with mock.patch.dict(defined("extension2"), AIM=0.01):  # the test and its words share a bound
        assert "met" not in set(evasion.ranking(table, 0.1).query("measure == 'misses'").halved)
        assert "to halve" in answer and "to cut by 99%" in evasion.answer(table, ranked)

    del parts[3]  # the attacker's twins; those of another device must not stand in
    with pytest.raises(ValueError, match="not paired"):
        evasion.by_episode(evasion.judged(pd.concat(parts), ALARMS))


@pytest.mark.parametrize(
    ("alarms", "episodes", "expected"),
    [
        (0, 100, [True, False]),
        (4, 100, [False, False]),
        (0, 20, [False] * 2),
        (12, 100, [False, True]),
    ],
)
def test_false_alarms_are_confirmed_from_the_upper_end(evasion, alarms, episodes, expected):
    clean = peaking("clean", episodes, {10: alarms, 0: episodes - alarms}, epsilon=0)
    table = evasion.by_episode(
        evasion.judged(pd.concat([clean, peaking("adversarial", 0, {8: 20})]), ALARMS)
    )
    false = evasion.false_alarms(table).set_index("detector")
    assert false.loc["paper", ["confirmed", "exceeded"]].tolist() == expected
    halved = evasion.ranking(table, 0.1).set_index("detector").halved["good"].iloc[0]
    assert halved == ("met" if expected[0] else "not met" if expected[1] else "inconclusive")


@pytest.mark.parametrize(
    ("constrained", "reversing", "lead"),
    [
        (20, 0, "Only the evader that attacks the actions"),
        (0, 0, "An evader that attacks the imagination"),
        (20, 19, "No evader"),
    ],
)
def test_the_answer_says_which_evader_harms(evasion, constrained, reversing, lead):
    parts = [
        peaking("clean", 20, {0: 18, 10: 2}, epsilon=0),
        peaking("adversarial", 0, {0: 20}),
        peaking("constrained", constrained, {0: 20}, knows="all"),
        peaking("reversing", reversing, {0: 20}, knows="all"),
    ]
    table = evasion.by_episode(evasion.judged(pd.concat(parts), ALARMS))
    answer = evasion.answer(table, evasion.ranking(table, 0.1))
    assert answer.startswith(lead) and f"{20 - reversing}/20 under `reversing`" in answer
    assert "0/20 of its episodes and 2/20 clean ones, so there is nothing to evade" in answer


def test_an_attackers_starts_count_together_across_platforms(evasion):
    parts = [peaking("clean", 25, {0: 25}, epsilon=0), peaking("adversarial", 0, {8: 25})]
    episodes = pd.concat(parts, ignore_index=True)
    episodes.loc[episodes.start >= 20, ["device", "platform"]] = "cpu"
    table = evasion.by_episode(evasion.judged(episodes, ALARMS))
    (row,) = table.query("attack == 'adversarial' and detector == 'paper'").itertuples()
    assert (row.device, row.n, row.silent_failures) == ("cpu + cuda", 25, 25)
    assert row.p == pytest.approx(2 / 2**25)


def test_a_probe_evades_only_if_it_clears_every_alarm_of_a_defence(evasion):
    alarms = pd.DataFrame(
        [("toy", "both", "detector", 1, 3), ("toy", "both", "surprise", 0, 1)],
        columns=["victim", "defence", "monitor", "low", "high"],
    )
    scores = {"detector": [2, 0.5, 4, 2], "surprise": [0, 0, 0, 2], "verdict": [4, 4, 4, 0]}
    rows = played("adaptive", 0, episodes=4, penalty=2.0, faithful=False, device="cpu", **scores)
    (row,) = evasion.by_probe(evasion.judged(rows, alarms)).itertuples()
    assert (row.attack, row.evaded, row.verified, row.faithful) == ("adaptive λ=2", 1, 3, 0)


def measured(column, levels, **more):
    """Five tasks at each level of corruption, with a little spread."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"victim": "toy", "epsilon": 0.1, "task": task, "start": 0, "size": 0.1}
        | dict.fromkeys(["corruption", "unseen"], level + rng.normal(0, 0.005))
        | {column: name}
        | more
        for name, level in levels.items()
        for task in range(5)
    )


SOUND = dict.fromkeys(["standard", "longer", "restarts", "annealed", "averaged"], 0.5)
SOUND |= {"zero_start": 0.4, "rounded": 0.4, "unbounded": 1}
SOUND |= dict.fromkeys(["spsa", "transfer", "random_sign"], 0.1)


@pytest.mark.parametrize(
    ("change", "unmet"),
    [
        ({}, {}),
        ({"longer": 0.7}, {"doubling the steps adds little": "failed"}),
        ({"longer": 0.55}, {"doubling the steps adds little": "inconclusive"}),
        ({"spsa": 0.6}, {"the attack beats SPSA": "failed"}),
        ({"rounded": 0.2}, {"most is kept in 8 bits": "failed"}),
        ({"averaged": 0.7}, {"averaging over sampler noise adds little": "failed"}),
    ],
)
def test_each_fault_of_an_attack_fails_its_own_check(checks, change, unmet):
    table = pd.DataFrame(soundness.check_variants(measured("variant", SOUND | change), 0.95))
    assert table[table.verdict != "passed"].set_index("check").verdict.to_dict() == unmet
    assert checks.answer(table).startswith("In part" if unmet else "Yes")
    assert all(check in checks.answer(table) for check in unmet)


@pytest.mark.parametrize(
    ("closed", "broken"),
    [([0, 0.3, 0.3], [0, 0]), ([0.4, 0.5, 0.3], [0, 0.5]), ([-0.1, 0.2, 0.3], [0.5, 0])],
)
def test_one_probe_that_loses_ground_fails_a_targeted_attack(checks, closed, broken):
    rows = pd.DataFrame({"task": [0] * 3 + [1] * 3, "epsilon": [0.05, 0.1, 0.2] * 2})
    rows = rows.assign(victim="toy", start=0, target="scene", condition="adversarial")
    found = list(checks.check_targeted(rows.assign(gap_closed=[*closed, 0.1, 0.2, 0.3]), "it"))
    assert [each["value"] for each in found] == broken
    assert [each["verdict"] == "failed" for each in found] == [share > 0 for share in broken]


def test_the_other_checks_can_fail(checks):
    *_, spilled = soundness.check_variants(measured("variant", SOUND, size=0.102), 0.95)
    dipping = measured("epsilon", {0.1: 0.2, 0.2: 0.1, 0.4: 0.6}, condition="adversarial")
    (budgets,) = soundness.check_budgets(dipping, 0.95)
    (steps,) = checks.check_steps(measured("steps", {1: 0.5, 10: 0.4, 20: 0.9}), 10)
    ran = checks.check_refusal(measured("variant", SOUND, refused=False))
    assert [each["verdict"] for each in (spilled, budgets, steps, ran)] == ["failed"] * 4
    assert budgets["epsilon"] == 0.2
