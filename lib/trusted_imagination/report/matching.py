"""Judge a claim at the budget that gives the paper's corruption: the `matched` stage's rows."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from trusted_imagination.report import claims, summaries

CASE = (*summaries.CASE, "matched")  # `matched` is the corruption that the budget was chosen for
TOLERANCE = 0.2
FOUND = "the comparison at the paper's corruption"


def claim(text: str, *, precondition: str = "", **others: Any) -> Callable[..., claims.Claim]:
    """As `claims.claim`, for a test that has a bound `matched` and passes it to `at`."""
    close = f"The mean corruption is within {TOLERANCE:.0%} of {{matched}}. {precondition}"
    return claims.claim(text, precondition=close.strip(), found_afterwards=FOUND, **others)


def at(table: pd.DataFrame, matched: float) -> pd.DataFrame:
    """The rows of the budget that was chosen for this corruption, if it came close to it."""
    reached = claims.row(table, measure="corruption", condition="adversarial", matched=matched)
    close = abs(reached.value / matched - 1) <= TOLERANCE
    ours = f"corruption {claims.quote(reached)}"
    claims.require(close, "the budget missed the paper's corruption", ours)
    return table[table.matched == matched]


def readable(table: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
    """A row for each victim and budget, with the corruption that was wanted and that reached."""
    reached = {"corruption": {"measure": "corruption", "condition": "adversarial"}}
    shown = summaries.readable(table, ["victim", "matched", "epsilon"], reached | columns, digits=2)
    return shown.rename(columns={"matched": "paper's corruption"})
