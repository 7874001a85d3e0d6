"""The figures of the extensions."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from trusted_imagination.report.figures import PALETTE
from trusted_imagination.report.success_plots import whiskers

SPREAD = 0.3  # of a row, which its panels' markers share


def plot_pathways(axes: Axes, table: pd.DataFrame) -> None:
    """Success with a row a condition, and a colour for each task, training seed and budget."""
    places = {name: place for place, name in enumerate(table.condition.unique())}
    panels = table[table.condition != "clean"][["task", "training_seed", "epsilon"]]
    panels = panels.drop_duplicates()
    shifts = SPREAD * np.linspace(-0.5, 0.5, len(panels))
    for index, (task, seed, epsilon) in enumerate(panels.itertuples(index=False)):
        rows = table[(table.task == task) & (table.training_seed == seed)]
        rows = rows[rows.epsilon.isin([0, epsilon])]
        axes.errorbar(
            rows.rate,
            rows.condition.map(places) + shifts[index],
            xerr=whiskers(rows),
            fmt="osD^v"[index % 5],
            color=PALETTE[index % len(PALETTE)],
            label=f"task {task}, ε = {epsilon:g}, training seed {seed}",
        )
    axes.set_yticks(list(places.values()), list(places))
    axes.set(xlabel="success rate", xlim=(-0.04, 1.04), ylim=(len(places) - 0.5, -0.5))
    axes.grid(axis="y", color="0.92")


def plot_counts(axes: Axes, table: pd.DataFrame, count: str) -> None:
    """The share of episodes that `count` counts, with a row a `name` and a column a detector."""
    rows = table.assign(share=table[count].astype(float) / table.n)
    grid = rows.pivot_table("share", "name", "detector", sort=False)
    style = {"vmin": 0, "vmax": 1, "cmap": "Oranges", "cbar": False, "yticklabels": True}
    sns.heatmap(grid, annot=True, fmt=".0%", annot_kws={"size": 8}, ax=axes, **style)
    axes.set(xlabel="", ylabel="")
    axes.tick_params(length=0)
    axes.set_xticklabels(grid.columns, rotation=30, ha="right", rotation_mode="anchor")
