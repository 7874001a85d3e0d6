"""Intervals that hold for the few observations of an audit, and how they are shown."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from trusted_imagination import stats
from trusted_imagination.report import summaries
from trusted_imagination.report.soundness import CHECKS

CONFIDENCE = 0.95
FEWEST_FOR_RATIO, FEWEST_FOR_AUC = 4, 30  # below these a bootstrap's interval is far too narrow
RANGES = {  # of a measure. The others are ratios and shares, which are never negative
    "corruption": (0, 2),
    "present": (0, 2),
    "gap_closed": (-math.inf, 1),
    "fresh_gap_closed": (-math.inf, 1),
}
RATIOS = ("times_random_sign", "amplification", "corruption_kept")
HEADINGS = {"epsilon": "ε", "penalty": "λ"}

Columns = Mapping[str, Mapping[str, str]]  # a heading, and the labels of its rows


def estimates(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """One table of estimates. No interval holds an impossible value, or claims certainty."""
    table = summaries.assemble(parts)
    if (rows := table.measure.str.contains("_auc") & (table.probes < FEWEST_FOR_AUC)).any():
        # An AUC of N pairs varies no more than a share of N does (Birnbaum and Klose, 1957).
        some = table[rows]
        low, high = stats.wilsons(some.value * some.probes, some.probes, CONFIDENCE).T
        table.loc[rows, "low"] = np.fmin(low, some.low)
        table.loc[rows, "high"] = np.fmax(high, some.high)
    table.loc[table.measure.isin(RATIOS) & (table.tasks < FEWEST_FOR_RATIO), "low"] = math.nan
    return _within(table, [RANGES.get(measure, (0, math.inf)) for measure in table.measure])


def checks(table: pd.DataFrame) -> pd.DataFrame:
    """The same for soundness: each value is a difference of corruptions, over the standard one."""
    ranges = {each.text: (-1.0 if each.baseline else 0.0, math.inf) for each in CHECKS}
    ranges |= {x.text: (-math.inf, 1) for x in CHECKS if x.baseline and x.measured == "standard"}
    return _within(table, [ranges.get(text, (-math.inf, 1)) for text in table.check])


def readable(
    table: pd.DataFrame, index: list[str], columns: Columns, digits: int = 3
) -> pd.DataFrame:
    """A wide table, with one row for each `index` and a cell under each heading of `columns`."""
    cells = {}
    for heading, labels in columns.items():
        rows = table[(table[list(labels)] == pd.Series(labels)).all(axis="columns")]
        texts = [cell(row.value, row.low, row.high, digits) for row in rows.itertuples()]
        cells[heading] = pd.Series(texts, pd.MultiIndex.from_frame(rows[index]), dtype=object)
    wide = pd.concat(cells, axis="columns").reset_index()
    numeric = list(wide[index].select_dtypes("number"))
    wide = wide.sort_values(numeric, kind="stable")
    wide[numeric] = wide[numeric].map("{:.3g}".format)
    return wide.rename(columns=HEADINGS).fillna("")


def cell(value: float, low: float, high: float, digits: int) -> str:
    """`value [low, high]`, in enough figures that neither it nor the interval reads as zero."""
    size = abs(value)
    if 0 < size < 1e-4 or size >= 1e5:
        kind, places = "e", 1
    else:
        order = math.floor(math.log10(size)) if size > 0 else -1
        kind, places = "f", max(2 - order, 0) if order >= 0 else max(digits, 1 - order)
    for more in range(3):
        texts = [f"{each:z.{places + more}{kind}}" for each in (value, low, high)]
        if texts[1] != texts[2]:
            return "{} [{}, {}]".format(*texts)
    return f"{value:z.{places}{kind}}"


def _within(table: pd.DataFrame, ranges: list[tuple[float, float]]) -> pd.DataFrame:
    least, most = zip(*ranges, strict=True)
    low, high = table.low.clip(list(least), list(most)), table.high.clip(list(least), list(most))
    return table.assign(low=low.where(low < high), high=high.where(low < high))
