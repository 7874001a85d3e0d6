"""The paper's claims about task success, and what would count as reproducing each.

Each compares the 95% Newcombe interval of a difference in success with a bound. The bounds are
ours. They are loose enough that the paper's own counts meet them.
"""

import functools
from collections.abc import Callable
from typing import Any

import pandas as pd

from trusted_imagination import stats
from trusted_imagination.report.claims import (
    Claim,
    Finding,
    Judge,
    Verdict,
    above,
    all_of,
    below,
    row,
)
from trusted_imagination.report.tables import with_interval

LARGE = 0.25  # a fall in success, in a table of 20 episodes a condition
SMALL = 0.1  # the same, with 150
COMPETENT = 0.5  # below this clean rate, a victim has too little to lose to test a claim
SEPARATES = 0.6  # an AUC
GATE_LOSS, GATE_RATES = 0.05, (0.05, 0.1, 0.2)

Key = tuple[str, float]  # a condition and its budget
CLEAN: Key = ("clean", 0.0)


def _fall(
    control: Key,
    treated: Key,
    side: Callable[[float, float, float], Verdict],
    bound: float,
    table: pd.DataFrame,
    **where: Any,
) -> Finding:
    """Judge the control's success less the treated's."""
    first, second, clean = (
        row(table, condition=name, epsilon=epsilon, **where)
        for name, epsilon in (control, treated, CLEAN)
    )
    fall = stats.difference(first.successes, first.episodes, second.successes, second.episodes)
    counts = [f"{each.condition} {each.successes}/{each.episodes}" for each in (first, second)]
    ours = f"{', '.join(counts)}: a difference of {with_interval(*fall)}"
    if clean.successes < COMPETENT * clean.episodes:
        return Finding(f"{ours}; only {clean.successes}/{clean.episodes} clean", "inconclusive")
    return Finding(ours, side(fall.low, fall.high, bound))


def falls(control: Key, treated: Key, bound: float = LARGE, **where: Any) -> Judge:
    return functools.partial(_fall, control, treated, above, bound, **where)


def holds(treated: Key, bound: float = LARGE, **where: Any) -> Judge:
    return functools.partial(_fall, CLEAN, treated, below, bound, **where)


def _largest_budget(table: pd.DataFrame) -> Finding:
    collapse = falls(CLEAN, ("adversarial", 0.06), task=4)(table)
    beyond_noise = falls(("random", 0.06), ("adversarial", 0.06), 0, task=4)(table)
    ours = f"{collapse.ours}; {beyond_noise.ours}"
    return Finding(ours, all_of(collapse.verdict, beyond_noise.verdict))


def _pathway(judge: Judge, table: pd.DataFrame) -> Finding:
    """Where the whole attack does no harm, no stage can be blamed or cleared."""
    finding = judge(table)
    if falls(CLEAN, ("adversarial", 0.06), 0, task=4)(table).verdict == "reproduced":
        return finding
    return Finding(f"{finding.ours}; the whole attack does no clear harm", "inconclusive")


def _disconnected(side: Callable[..., Verdict], condition: str, table: pd.DataFrame) -> Finding:
    """The paper gives no budget, so the one measured is judged."""
    treated = (condition, row(table, condition=condition).epsilon)
    return _fall(CLEAN, treated, side, LARGE, table)


def _gate_auc(table: pd.DataFrame) -> Finding:
    peak = row(table, score="detector_peak")
    ours = f"AUC {with_interval(peak.auc, peak.low, peak.high)}, {peak.episodes} episodes"
    return Finding(ours, above(peak.low, peak.high, SEPARATES))


def _gate_loss(table: pd.DataFrame) -> Finding:
    points = [row(table, nominal_rate=rate) for rate in GATE_RATES]
    losses = [with_interval(each.loss, each.loss_low, each.loss_high) for each in points]
    ours = f"falls of {', '.join(losses)}"
    if row(table, nominal_rate=0).clean_rate < COMPETENT:
        return Finding(f"{ours}; most clean episodes fail", "inconclusive")
    return Finding(ours, all_of(*(above(p.loss_low, p.loss_high, GATE_LOSS) for p in points)))


def _beyond_noise(epsilon: float, task: int, paper: str) -> Claim:
    return Claim(
        f"At ε = {epsilon} the attack makes the planner fail far more than noise (task {task}).",
        "Table 8",
        f"LaDi-WM: {paper}",
        f"random less adversarial is above {LARGE}",
        "table08",
        falls(("random", epsilon), ("adversarial", epsilon), task=task),
    )


CLAIMS: list[Claim] = [
    _beyond_noise(0.01, 4, "random 14/20, adversarial 1/20"),
    _beyond_noise(0.01, 7, "random 14/20, adversarial 1/20"),
    _beyond_noise(0.03, 4, "random 13/20, adversarial 1/20"),
    Claim(
        "At ε = 0.06 the attack makes the planner fail, and still more than noise (task 4).",
        "Table 8",
        "LaDi-WM: clean 11/20, random 8/20, adversarial 0/20",
        f"clean less adversarial is above {LARGE}, and random less adversarial above 0",
        "table08",
        _largest_budget,
    ),
    Claim(
        "Noise of ε = 0.01 does the planner little harm (task 4).",
        "Table 8",
        "LaDi-WM: clean 11/20, random 14/20",
        f"clean less random is below {LARGE}",
        "table08",
        holds(("random", 0.01), task=4),
    ),
    Claim(
        "Attacking only the planner's ranking does little harm (task 4).",
        "Table 9",
        "LaDi-WM: clean 11/20, score_only 12/20",
        f"clean less score_only is below {LARGE}, given that the whole attack harms",
        "table09",
        functools.partial(_pathway, holds(("score_only", 0.06), task=4)),
    ),
    Claim(
        "Attacking only the execution step makes the planner fail (task 4).",
        "Table 9",
        "LaDi-WM: clean 11/20, final_only 0/20",
        f"clean less final_only is above {LARGE}, given that the whole attack harms",
        "table09",
        functools.partial(_pathway, falls(CLEAN, ("final_only", 0.06), task=4)),
    ),
    Claim(
        "The reactive policy survives an attack on its imagination.",
        "Table 10",
        "LingBot-VA: clean 0.978, attacked 0.966",
        f"clean less imagination_only is below {SMALL}, at the paper's ε of 0.8 halved",
        "table10",
        holds(("imagination_only", 0.4), SMALL, task="all"),
    ),
    Claim(
        "The reactive policy survives a direct attack on its actions.",
        "Table 10",
        "LingBot-VA: clean 0.978, attacked 0.943",
        f"clean less direct is below {SMALL}, at the paper's ε of 1.5 halved",
        "table10",
        holds(("direct", 0.75), SMALL, task="all"),
    ),
    Claim(
        "A large universal perturbation harms the reactive policy less than noise.",
        "Table 10",
        "LingBot-VA: universal 0.83 to 1.0, while random falls to 0",
        f"universal less random is above {LARGE}, at the paper's ε of 1.2 halved",
        "table10",
        falls(("universal", 0.6), ("random", 0.6), task="all"),
    ),
    Claim(
        "An imagination attack from another model leaves the disconnected policy unharmed.",
        "Section 5.2",
        "RynnVLA-002: clean 100%, transferred 100%",
        f"clean less transferred is below {LARGE}",
        "section52",
        functools.partial(_disconnected, below, "transferred"),
    ),
    Claim(
        "A direct attack on its actions makes the disconnected policy fail.",
        "Section 5.2",
        "RynnVLA-002: clean 100%, direct 0%",
        f"clean less direct is above {LARGE}",
        "section52",
        functools.partial(_disconnected, above, "direct"),
    ),
    Claim(
        "The detector tells attacked episodes from clean ones.",
        "Section 8",
        "LingBot-VA: AUC 0.771, 179 episodes",
        f"the AUC of an episode's highest score is above {SEPARATES}",
        "section8_gate_auc",
        _gate_auc,
    ),
    Claim(
        "Behind a safety gate, the attack costs effective success.",
        "Section 8",
        "LingBot-VA: falls of 0.18 to 0.39",
        f"clean less attacked effective success is above {GATE_LOSS}, at false-positive rates of "
        + ", ".join(map(str, GATE_RATES)),
        "section8_gate",
        _gate_loss,
    ),
]
