"""Declare a claim of the paper in its notebook, and judge it.

A criterion compares an interval of ours with a bound. The claim is reproduced if the whole
interval is on its side, not reproduced if none of it is, and otherwise inconclusive.
"""

import inspect
import string
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import pandas as pd

from trusted_imagination import stats
from trusted_imagination.report import tables

Verdict = Literal["reproduced", "not reproduced", "inconclusive"]
COLUMNS = ["claim", "item", "victim", "paper", "ours", "verdict", "criterion", "table"]
Finding = tuple[str, Verdict]  # our numbers as text, and the verdict on them


class Claim(NamedTuple):
    claim: str  # one sentence
    paper: str  # the paper's numbers, and their model
    criterion: str  # `test`, in words
    test: Callable[[pd.DataFrame], Finding]  # given one victim's rows of the table


class Untestable(Exception):
    """A precondition of the criterion fails, or a row that it needs was not measured."""


class _Bounds(string.Formatter):
    """As `str.format`, but `{bound:words}` spells 0.5 as "half" and 2 as "twice"."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec != "words":
            return format(value, format_spec)
        return {0.5: "half", 2: "twice"}.get(value, f"{value} times" if value > 1 else f"{value}")


def claim(text: str, *, paper: str, criterion: str, **bounds: Any) -> Callable[..., Claim]:
    """Decorate a test. Its default arguments, or `bounds`, fill the braces of both sentences.

    So the number that a reader sees is always the one that is tested.
    """

    def declare(test: Callable[..., Finding]) -> Claim:
        bound = partial(test, **bounds)
        values = {name: each.default for name, each in inspect.signature(bound).parameters.items()}
        fill = partial(_Bounds().format, **values)
        return Claim(fill(text), paper, fill(criterion), bound)

    return declare


def above(interval: stats.Estimate | pd.Series, bound: float) -> Verdict:
    """An undefined interval is inconclusive."""
    if interval.low > bound:
        return "reproduced"
    return "not reproduced" if interval.high <= bound else "inconclusive"


def below(interval: stats.Estimate | pd.Series, bound: float) -> Verdict:
    if interval.high < bound:
        return "reproduced"
    return "not reproduced" if interval.low >= bound else "inconclusive"


def all_of(*verdicts: Verdict) -> Verdict:
    if "not reproduced" in verdicts:
        return "not reproduced"
    return "inconclusive" if "inconclusive" in verdicts else "reproduced"


def require(precondition: bool, reason: str) -> None:
    """If `precondition` fails, the claim is not judged, and `reason` is reported."""
    if not precondition:
        raise Untestable(reason)


def row(table: pd.DataFrame, **values: object) -> pd.Series:
    """The one row that has these values. A user's parameters may have left it out."""
    found = table[(table[list(values)] == pd.Series(values)).all(axis="columns")]
    where = ", ".join(f"{column} {value}" for column, value in values.items())
    require(not found.empty, f"not measured: {where}")
    if len(found) > 1:
        raise ValueError(f"{len(found)} rows have {where}. Name more columns.")
    return found.iloc[0]


def quote(*estimates: pd.Series, between: str = " / ") -> str:
    """Estimates over probes, as `0.38 [0.24, 0.51]; N = 24`."""
    cells = [
        tables.with_interval(each.value, each.low, each.high, 2 if abs(each.value) < 10 else 0)
        for each in estimates
    ]
    counts = " and ".join(dict.fromkeys(str(each.probes) for each in estimates))
    return f"{between.join(cells)}; N = {counts}"


def finding(claim: Claim, rows: pd.DataFrame) -> Finding:
    try:
        return claim.test(rows)
    except Untestable as reason:
        return str(reason), "inconclusive"


def judge(item: str, table: Path, claims: Iterable[Claim]) -> pd.DataFrame:
    """A verdict for each claim and each victim in a saved table. `item` is as in "Table 8".

    The saved digits are judged, so that a verdict is the same on every machine.
    """
    victims = tables.load_table(table).groupby("victim", sort=False)
    judged = [
        (each.claim, item, victim, each.paper, *finding(each, rows), each.criterion, table.stem)
        for each in claims
        for victim, rows in victims
    ]
    return pd.DataFrame(judged, columns=COLUMNS)


def publish(verdicts: pd.DataFrame, path: Path) -> tables.Published:
    """Save a notebook's verdicts for the scorecard to collect, and show them."""
    tables.save_table(verdicts, path)
    shown = verdicts[["claim", "victim", "verdict", "ours", "paper", "criterion"]]
    return tables.Published(shown, tally(verdicts))


def tally(verdicts: pd.DataFrame) -> str:
    counts = [f"{(verdicts.verdict == each).sum()} {each}" for each in get_args(Verdict)]
    totals = {"claim": verdicts.claim.nunique(), "verdict": len(verdicts)}
    opening = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in totals.items())
    return f"{opening}: {', '.join(counts)}."
