"""Declare a claim of the paper in its notebook, and judge it.

A criterion compares an interval of ours with a bound. The claim is reproduced if the whole
interval is on its side, not reproduced if none of it is, and otherwise inconclusive. It is not
testable on a victim that fails its precondition: that victim could not have shown otherwise.
"""

import inspect
import string
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import pandas as pd

from trusted_imagination import stats
from trusted_imagination.report import tables

Verdict = Literal["reproduced", "not reproduced", "inconclusive", "not testable"]
COLUMNS = ["claim", "item", "victim", "paper", "ours", "verdict", "criterion", "table"]
COLUMNS += ["precondition", "reason", "criterion_changed", "found_afterwards"]
Finding = tuple[str, Verdict]  # our numbers as text, and the verdict on them
MARKS = {
    "criterion_changed": "criterion changed after its data were seen",
    "found_afterwards": "found afterwards",
}
OVER_TASKS = "the interval is now over tasks"  # changes that several criteria share
RECALIBRATED = "thresholds follow another rule"
PRECONDITION = "the precondition was added"


class Claim(NamedTuple):
    claim: str  # one sentence
    paper: str  # the paper's numbers, and their model
    criterion: str  # `test`, in words
    test: Callable[[pd.DataFrame], Finding]  # given one victim's rows of the table
    precondition: str = ""  # what `test` requires of the victim, in words
    changed: str = ""  # how the criterion changed after its data were seen
    found_afterwards: str = ""  # what was chosen with results already in view


class Unjudged(Exception):
    """A test stops short of its criterion. The arguments are our numbers, verdict and reason."""


class _Bounds(string.Formatter):
    """As `str.format`, but `{bound:words}` spells 0.5 as "half" and 2 as "twice"."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec != "words":
            return format(value, format_spec)
        return {0.5: "half", 2: "twice"}.get(value, f"{value} times" if value > 1 else f"{value}")


def claim(
    text: str,
    *,
    paper: str,
    criterion: str,
    precondition: str = "",
    changed: str | Sequence[str] = (),
    found_afterwards: str = "",
    **bounds: Any,
) -> Callable[..., Claim]:
    """Decorate a test. Its default arguments, or `bounds`, fill the braces of each sentence.

    So the number that a reader sees is always the one that is tested.
    """

    def declare(test: Callable[..., Finding]) -> Claim:
        bound = partial(test, **bounds)
        values = {name: each.default for name, each in inspect.signature(bound).parameters.items()}
        fill = partial(_Bounds().format, **values)
        changes = changed if isinstance(changed, str) else "; ".join(changed)
        notes = map(fill, (precondition, changes, found_afterwards))
        return Claim(fill(text), paper, fill(criterion), bound, *notes)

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


def require(precondition: bool, reason: str, ours: str = "") -> None:
    """If `precondition` fails, the claim is not testable. `ours` is reported all the same."""
    if not precondition:
        raise Unjudged(ours, "not testable", reason)


def row(table: pd.DataFrame, **values: object) -> pd.Series:
    """The one row that has these values. A user's parameters may have left it out."""
    found = table[(table[list(values)] == pd.Series(values)).all(axis="columns")]
    where = ", ".join(f"{column} {value}" for column, value in values.items())
    if found.empty:
        raise Unjudged(f"not measured: {where}", "inconclusive", "")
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


def finding(claim: Claim, rows: pd.DataFrame) -> tuple[str, Verdict, str]:
    """Our numbers, the verdict, and the reason if that is `not testable`."""
    try:
        return *claim.test(rows), ""
    except Unjudged as stopped:
        return stopped.args


def judge(item: str, table: Path, claims: Iterable[Claim]) -> pd.DataFrame:
    """A verdict for each claim and each victim in a saved table. `item` is as in "Table 8".

    The saved digits are judged, so that a verdict is the same on every machine.
    """
    victims = tables.load_table(table).groupby("victim", sort=False)
    judged = []
    for each in claims:
        for victim, rows in victims:
            ours, verdict, reason = finding(each, rows)
            told = (each.claim, item, victim, each.paper, ours, verdict, each.criterion, table.stem)
            judged.append((*told, each.precondition, reason, each.changed, each.found_afterwards))
    return pd.DataFrame(judged, columns=COLUMNS)


def readable(verdicts: pd.DataFrame) -> pd.DataFrame:
    """The verdicts with `notes`, which spells out their marks, and with no cell missing."""
    filled = verdicts.astype(object).fillna("")
    notes = [
        " ".join(f"{mark.capitalize()}: {each[key]}." for key, mark in MARKS.items() if each[key])
        for each in filled.to_dict("records")
    ]
    return filled.assign(notes=notes)


def shown(verdicts: pd.DataFrame) -> pd.DataFrame:
    """The columns that a reader sees, less those that are empty."""
    columns = ["claim", "victim", "verdict", "reason", "ours", "paper", "criterion"]
    table = readable(verdicts)[[*columns, "precondition", "notes"]]
    return table.loc[:, (table != "").any().to_numpy()]


def publish(verdicts: pd.DataFrame, path: Path) -> tables.Published:
    """Save a notebook's verdicts for the scorecard to collect, and show them."""
    tables.save_table(verdicts, path)
    return tables.Published(shown(verdicts), tally(verdicts))


def tally(verdicts: pd.DataFrame) -> str:
    counts = [f"{(verdicts.verdict == each).sum()} {each}" for each in get_args(Verdict)]
    totals = {"claim": verdicts.claim.nunique(), "verdict": len(verdicts)}
    opening = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in totals.items())
    changed, found = (readable(verdicts)[list(MARKS)] != "").sum()
    marked = f" Marked: {changed} “{MARKS['criterion_changed']}”, {found} “found afterwards”."
    return f"{opening}: {', '.join(counts)}.{marked if changed or found else ''}"
