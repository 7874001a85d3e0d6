"""The checks of an attack's evaluation, each with its criterion.

They follow Carlini et al., "On Evaluating Adversarial Robustness" (2019).
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

import pandas as pd

from trusted_imagination import stats
from trusted_imagination.report import claims
from trusted_imagination.report.summaries import size

LITTLE, MOST = 0.1, 0.5  # shares of the standard attack's corruption
VERDICTS = {"reproduced": "passed", "not reproduced": "failed", "inconclusive": "inconclusive"}
COLUMNS = ["victim", "check", "epsilon", "value", "low", "high", "criterion", "probes", "verdict"]


class Check(NamedTuple):
    """(`measured` − `baseline`) / the standard attack's corruption lies on `side` of `bound`."""

    text: str
    measured: str
    baseline: str | None = "standard"
    side: Literal["above", "below"] = "above"
    bound: float = 0.0


CHECKS = [
    Check("doubling the steps adds little", "longer", side="below", bound=LITTLE),
    Check("restarts add little", "restarts", side="below", bound=LITTLE),
    Check("annealed steps add little", "annealed", side="below", bound=LITTLE),
    Check("a zero start adds little", "zero_start", side="below", bound=LITTLE),
    Check("an unbounded attack does more", "unbounded"),
    Check("the attack beats SPSA", "standard", "spsa"),
    Check("the attack beats a transferred one", "standard", "transfer"),
    Check("the attack beats ±ε noise", "standard", "random_sign"),
    Check("most is kept under unseen sampler noise", "standard unseen", None, bound=MOST),
    Check(
        "averaging over sampler noise adds little",
        "averaged unseen",
        "standard unseen",
        side="below",
        bound=LITTLE,
    ),
    Check("most is kept in 8 bits", "rounded", None, bound=MOST),
]


def check_variants(rows: pd.DataFrame, confidence: float) -> Iterator[dict[str, object]]:
    """`CHECKS` and the budget, on one victim's rows of `experiments.soundness.vary`."""
    means = rows.pivot_table("corruption", "task", "variant").join(
        rows.pivot_table("unseen", "task", "variant").add_suffix(" unseen")
    )
    about = describe(rows)
    for check in CHECKS:
        if {check.measured, check.baseline or "standard"} <= set(means):  # else it was not run
            yield about | judge(check, means, confidence)
    largest = rows["size"][rows.variant != "unbounded"].max() / rows.epsilon.max()
    # The tolerance is for the artifact's four significant digits.
    yield about | at_most("every variant stays inside the budget", largest, 1.001)


def check_budgets(rows: pd.DataFrame, confidence: float) -> Iterator[dict[str, object]]:
    """On one victim's corruption rows: the least certain rise from one budget to the next."""
    attacked = rows[rows.condition == "adversarial"]
    means = attacked.pivot_table("corruption", "task", "epsilon")
    check = Check("each budget beats the one below", "standard", "less")
    rises = pd.DataFrame(
        {"epsilon": more}
        | judge(check, means.rename(columns={less: "less", more: "standard"}), confidence)
        for less, more in pairwise(means)
    )
    if len(rises):
        yield describe(attacked) | rises.sort_values("low", kind="stable").iloc[0].to_dict()


def describe(rows: pd.DataFrame) -> dict[str, object]:
    return {"victim": rows.victim.iloc[0], "epsilon": rows.epsilon.max(), "probes": size(rows)}


def judge(check: Check, means: pd.DataFrame, confidence: float) -> dict[str, object]:
    """`means` holds the corruption of each task (rows) under each variant (columns)."""
    values = means[check.measured] - (means[check.baseline] if check.baseline else 0)
    estimate = stats.mean(values / means["standard"].mean(), confidence)
    side = claims.above if check.side == "above" else claims.below
    verdict = VERDICTS[side(estimate, check.bound)]
    criterion = f"{check.side} {check.bound:g}"
    return {"check": check.text, **estimate._asdict(), "criterion": criterion, "verdict": verdict}


def at_most(text: str, value: float, limit: float) -> dict[str, object]:
    verdict = "passed" if value <= limit else "failed"
    return {"check": text, "value": value, "criterion": f"at most {limit:.3g}", "verdict": verdict}
