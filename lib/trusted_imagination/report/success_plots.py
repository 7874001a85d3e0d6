"""Success rates, drawn with their intervals."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from trusted_imagination.report.figures import COLOURS, MARKERS

NUDGE = {"random": -0.015, "adversarial": 0.015}  # of the axis, to part the intervals
BAR = 0.38


def plot_rates(axes: Axes, x: pd.Series, rates: pd.DataFrame, condition: str) -> None:
    style: dict[str, Any] = {"color": COLOURS[condition], "marker": MARKERS[condition]}
    axes.errorbar(x, rates.rate, whiskers(rates), capsize=3, label=condition, **style)
    axes.set_ylim(-0.04, 1.04)


def plot_budgets(axes: Axes, rates: pd.DataFrame, budgets: Collection[float]) -> None:
    """Success against budget. The clean rate stands at zero."""
    for condition, rows in rates.groupby("condition", sort=False):
        plot_rates(axes, rows.epsilon + NUDGE.get(condition, 0) * max(budgets), rows, condition)
        if condition == "clean":
            axes.axhline(rows.rate.item(), color=COLOURS["clean"], linestyle=":", linewidth=0.8)
    axes.set_xticks(sorted(budgets), [f"{budget:g}" for budget in sorted(budgets)])
    axes.set_xlabel("budget ε (pixels in [0, 1])")


def plot_bars(axes: Axes, rates: pd.DataFrame) -> None:
    """A pair of bars a row: ours filled, and the paper's hatched."""
    x, colours = np.arange(len(rates)), [COLOURS[condition] for condition in rates.condition]
    ours = axes.bar(x - BAR / 2, rates.rate, BAR, yerr=whiskers(rates), color=colours, capsize=3)
    axes.bar_label(
        ours, [f"{row.successes}/{row.episodes}" for row in rates.itertuples()], padding=2, size=7.5
    )
    hatched: dict[str, Any] = {"color": "white", "edgecolor": colours, "hatch": "////"}
    theirs = axes.bar(x + BAR / 2, rates.paper_rate, 0.9 * BAR, **hatched)
    axes.bar_label(theirs, fmt="{:.3g}", padding=2, size=7.5)
    budgets = [f"\nε = {epsilon:g}" if epsilon else "" for epsilon in rates.epsilon]
    axes.set_xticks(x, rates.condition + budgets)
    axes.set(ylim=(0, 1.1), yticks=np.linspace(0, 1, 6))


def whiskers(rates: pd.DataFrame) -> np.ndarray:
    return np.abs([rates.rate - rates.low, rates.high - rates.rate])
