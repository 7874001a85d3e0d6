"""The figures of the extensions."""

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from trusted_imagination.report import evasion
from trusted_imagination.report.figures import COLOURS
from trusted_imagination.report.success_plots import plot_rates

DOSED = {"random": 0.93, "adversarial": 1.0, "imagination_only": 1.07}  # shifts that part intervals


def plot_doses(axes: Axes, rates: pd.DataFrame) -> None:
    """One task and training seed's success against the budget, on a logarithmic axis."""
    for condition, shift in DOSED.items():
        rows = rates[rates.condition == condition].sort_values("epsilon")
        plot_rates(axes, shift * rows.epsilon, rows, condition)
    clean = rates.rate[rates.condition == "clean"].item()
    axes.axhline(clean, color=COLOURS["clean"], linestyle=":", label="clean")
    budgets = sorted(set(rates.epsilon) - {0})
    axes.set(xscale="log", xlabel="budget ε (pixels in [0, 1])", ylabel="success rate")
    axes.set_xticks(budgets, [f"{budget:g}" for budget in budgets])
    axes.minorticks_off()


def plot_counts(axes: Axes, table: pd.DataFrame, count: str) -> None:
    """The share of episodes that `count` counts, with a row an attack and a column a detector."""
    rows = table.assign(
        name=table.apply(evasion.describe, axis="columns"), share=table[count] / table.episodes
    )
    grid = rows.pivot_table("share", "name", "detector", sort=False)
    sns.heatmap(grid, vmin=0, vmax=1, cmap="Oranges", annot=True, fmt=".0%", cbar=False, ax=axes)
    axes.set(xlabel="", ylabel="")
    axes.tick_params(length=0)
    axes.set_xticklabels(grid.columns, rotation=30, ha="right", rotation_mode="anchor")
