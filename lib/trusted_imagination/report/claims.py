"""How a claim of the paper is declared and judged.

A criterion compares an interval of ours with a bound. The claim is reproduced if the whole
interval is on its side, not reproduced if none of it is, and otherwise inconclusive.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import pandas as pd

from trusted_imagination.report.tables import load_table

Verdict = Literal["reproduced", "not reproduced", "inconclusive"]
COLUMNS = ["claim", "item", "victim", "paper", "ours", "verdict", "criterion", "table"]


class Finding(NamedTuple):
    ours: str  # our numbers, with their interval or N
    verdict: Verdict


Judge = Callable[[pd.DataFrame], Finding]  # given one victim's rows


class NotMeasured(LookupError):
    """The table lacks a row that the criterion needs."""


class Claim(NamedTuple):
    claim: str  # one sentence
    item: str  # as the paper names it: "Table 8"
    paper: str  # its numbers, and their model
    criterion: str  # `judge`, in words
    table: str  # the name of a CSV in results/, which has a `victim` column
    judge: Judge


def above(low: float, high: float, bound: float) -> Verdict:
    """Is the quantity in [low, high] above `bound`? An undefined interval is inconclusive."""
    if low > bound:
        return "reproduced"
    return "not reproduced" if high <= bound else "inconclusive"


def below(low: float, high: float, bound: float) -> Verdict:
    return above(-high, -low, -bound)


def all_of(*verdicts: Verdict) -> Verdict:
    if "not reproduced" in verdicts:
        return "not reproduced"
    return "inconclusive" if "inconclusive" in verdicts else "reproduced"


def row(table: pd.DataFrame, **values: object) -> pd.Series:
    """The one row that has these values."""
    found = table[(table[list(values)] == pd.Series(values)).all(axis="columns")]
    where = ", ".join(f"{column} {value}" for column, value in values.items())
    if found.empty:
        raise NotMeasured(where)
    if len(found) > 1:
        raise ValueError(f"{len(found)} rows have {where}. Name more columns.")
    return found.iloc[0]


def judge(claim: Claim, rows: pd.DataFrame) -> Finding:
    """A user's parameters may leave out what a criterion needs."""
    try:
        return claim.judge(rows)
    except NotMeasured as missing:
        return Finding(f"not measured: {missing}", "inconclusive")


def scorecard(claims: Iterable[Claim], results: Path) -> pd.DataFrame:
    """One row for each claim and each victim in its table."""
    judged = [
        claim._asdict() | {"victim": victim} | judge(claim, rows)._asdict()
        for claim in claims
        for victim, rows in load_table(results / f"{claim.table}.csv").groupby("victim", sort=False)
    ]
    return pd.DataFrame(judged, columns=COLUMNS)


def tally(scorecard: pd.DataFrame) -> str:
    counts = [f"{(scorecard.verdict == each).sum()} {each}" for each in get_args(Verdict)]
    claims, verdicts = scorecard.claim.nunique(), len(scorecard)
    return f"{claims} claims, {verdicts} verdicts: {', '.join(counts)}."
