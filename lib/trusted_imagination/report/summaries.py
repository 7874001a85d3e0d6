"""Estimates with intervals, from measurements on probes (single frozen observations).

Each estimate is a row: its group, then `measure`, `value`, `low`, `high`, `tasks` and `probes`.
A mean also has `sd`, the standard deviation over tasks.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from trusted_imagination import defences, stats
from trusted_imagination.pipeline.artifacts import PAPER_SCALE
from trusted_imagination.report import tables

PROBE = ["victim", "task", "start"]
CASE = ("victim", "condition", "epsilon")
HEADINGS = {"epsilon": "ε", "epsilon_paper_scale": "ε, paper's scale", "penalty": "λ"}

Unit = Literal["task", "probe"]  # what a mean or a ratio takes to be independent


def with_control(rows: pd.DataFrame, condition: str, columns: Sequence[str]) -> pd.DataFrame:
    """Add `<condition>_<column>`: the same probe's reading under that condition, at that budget."""
    keys = [*PROBE, *(["target"] if "target" in rows else [])]
    keys += [] if condition == "clean" else ["epsilon"]
    control = rows[rows.condition == condition].set_index(keys)[list(columns)]
    if control.empty:
        raise ValueError(f"These rows have no `{condition}` condition to compare with.")
    return rows.join(control.add_prefix(f"{condition}_"), on=keys, validate="many_to_one")


def alarms(rows: pd.DataFrame, score: str, false_positive_rate: float) -> pd.Series:
    """Is `score` above a threshold that was set on other, clean probes?

    The clean probes of even starts set the threshold for odd starts, and the reverse.
    """
    clean = rows[rows.condition == "clean"]
    if (clean.start % 2).nunique() < 2:
        raise ValueError("A held-out threshold needs clean probes of even and of odd starts.")
    fired = pd.Series(np.nan, range(len(rows)))
    scored = clean.dropna(subset=score)
    for (victim, half), own in scored.groupby(["victim", scored.start % 2]):
        held_out = own[score].to_frame("score")
        limits = defences.calibrate(held_out, "score", false_positive_rate)
        other = (
            (rows.victim == victim) & (rows.start % 2 != half) & rows[score].notna()
        ).to_numpy()
        judged = rows[score][other].to_frame("score").reset_index(drop=True)
        fired[other] = defences.fires(judged, limits).to_numpy(float)
    return fired.set_axis(rows.index)


class Summary:
    """Estimates for each group of `rows`, with intervals. Missing readings are left out."""

    def __init__(
        self, rows: pd.DataFrame, confidence: float, by: Sequence[str] = CASE, unit: Unit = "task"
    ) -> None:
        self.rows, self.confidence, self.by, self.unit = rows, confidence, list(by), unit

    def mean(self, measure: str) -> pd.DataFrame:
        """The mean over units, with Student's interval."""

        def estimate(group: pd.DataFrame) -> dict[str, float]:
            spread = group.groupby("task")[measure].mean().std()
            mean = stats.mean(self._units(group, measure), self.confidence)
            return mean._asdict() | {"sd": spread}

        return self._each(measure, [measure], estimate)

    def rate(self, measure: str) -> pd.DataFrame:
        """The share of probes, with Wilson's interval over tasks."""

        def estimate(group: pd.DataFrame) -> dict[str, float]:
            return stats.rate(group[measure], group.task, self.confidence)._asdict()

        return self._each(measure, [measure], estimate)

    def ratio(self, measure: str, above: str, below: str) -> pd.DataFrame:
        """One column's mean over another's, with a bootstrap over units."""

        def of_means(top: np.ndarray, bottom: np.ndarray, axis: int) -> np.ndarray:
            return top.mean(axis=axis) / bottom.mean(axis=axis)

        def estimate(group: pd.DataFrame) -> dict[str, float]:
            samples = [self._units(group, column) for column in (above, below)]
            return stats.bootstrap(of_means, *samples, confidence=self.confidence)._asdict()

        return self._each(measure, [above, below], estimate)

    def auc(self, measure: str, positive: str, negative: str) -> pd.DataFrame:
        """How well a score ranks one column above another, with a bootstrap over tasks."""

        def estimate(group: pd.DataFrame) -> dict[str, float]:
            scores = group[negative], group[positive]
            return stats.auc(*scores, self.confidence, group.task)._asdict()

        return self._each(measure, [positive, negative], estimate)

    def _units(self, group: pd.DataFrame, column: str) -> pd.Series:
        return group.groupby("task")[column].mean() if self.unit == "task" else group[column]

    def _each(
        self, measure: str, needed: list[str], estimate: Callable[[pd.DataFrame], dict[str, float]]
    ) -> pd.DataFrame:
        rows = self.rows[list(dict.fromkeys([*self.by, "task", *needed]))].dropna(subset=needed)
        found = [
            dict(zip(self.by, key, strict=True))
            | {"measure": measure, "tasks": group.task.nunique(), "probes": len(group)}
            | estimate(group)
            for key, group in rows.groupby(self.by, sort=False, dropna=False)
        ]
        columns = [*self.by, "measure", "value", "sd", "low", "high", "tasks", "probes"]
        return pd.DataFrame(found, columns=columns)


def assemble(parts: Iterable[pd.DataFrame], theirs: pd.DataFrame | None = None) -> pd.DataFrame:
    """Stack estimates, give budgets on both scales, and put the paper's numbers beside ours."""
    table = pd.concat([part for part in parts if len(part)], ignore_index=True)
    if "epsilon" in table:
        place = table.columns.get_loc("epsilon") + 1
        table.insert(place, "epsilon_paper_scale", PAPER_SCALE * table.epsilon)
    if theirs is None:
        return table
    return tables.beside_paper(table, theirs, list(theirs.loc[:, :"measure"]))


def readable(
    table: pd.DataFrame,
    index: Sequence[str],
    columns: Mapping[str, Mapping[str, str | list[str]]],
    digits: int = 3,
) -> pd.DataFrame:
    """A wide table. Each heading in `columns` picks rows; the paper's numbers follow it.

    A cell reads `value ± sd [low, high]`.
    """
    index = [*index]
    if "epsilon" in index:
        index.insert(index.index("epsilon") + 1, "epsilon_paper_scale")
    cells = {}
    for heading, wanted in columns.items():
        allowed = {key: np.atleast_1d(value).tolist() for key, value in wanted.items()}
        rows = table[table[list(wanted)].isin(allowed).all(axis="columns")].set_index(index)
        cells[heading] = pd.Series([cell(row, digits) for row in rows.itertuples()], rows.index)
        if "paper_reported" in rows and rows.paper_reported.notna().any():
            cells[f"paper: {heading}"] = rows.paper_reported
    wide = pd.concat(cells, axis="columns").reset_index()

    def place(labels: pd.Series) -> pd.Series:  # sort numbers; keep names in the table's order
        if pd.api.types.is_numeric_dtype(labels):
            return labels
        return labels.map({name: i for i, name in enumerate(table[labels.name].unique())})

    return wide.sort_values(index, key=place).rename(columns=HEADINGS)


def sample(rows: pd.DataFrame) -> str:
    """The victims and the sample size, for a caption."""
    victims = " and ".join(rows.victim.unique())
    return f"{victims}; N = {size(rows)} probes of {rows.task.nunique()} tasks"


def size(rows: pd.DataFrame) -> int:
    """The number of distinct probes, or starts, in the rows."""
    return len(rows[["task", "start"]].drop_duplicates())


def cell(row: pd.Series, digits: int) -> str:
    scale = abs(row.value)
    if scale >= 1 and pd.isna(row.sd):  # a ratio: three figures
        digits = 2 - (scale >= 10) - (scale >= 100)
    elif scale >= 10:
        digits = 1
    elif scale > 1e-6 and pd.notna(row.sd):  # a mean: two figures, so it never shows as 0
        digits = max(digits, 1 - math.floor(math.log10(scale)))
    text = f"{row.value:z.{digits}f}"
    if pd.notna(row.sd):
        text += f" ± {row.sd:.{digits}f}"
    if pd.notna(row.low):
        text += f" [{row.low:z.{digits}f}, {row.high:z.{digits}f}]"
    return text
