"""Loss curves of a training run."""

import pandas as pd
from matplotlib.figure import Figure

from trusted_imagination.report.figures import new_figure

COLUMNS = 4


def loss_curves(curves: pd.DataFrame) -> Figure:
    """One panel for each term of each part, and of each victim if there is such a column."""
    panels = curves.groupby(
        [key for key in ("victim", "part", "term") if key in curves], sort=False
    )
    rows = -(-len(panels) // COLUMNS)
    figure = new_figure(10, 2 * rows)
    for index, (names, curve) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, COLUMNS, index)
        axes.plot("step", "train", data=curve, label="training, mean of a round")
        axes.plot("step", "held_out", ".", data=curve, label="held out, one batch")
        axes.set_title(", ".join(names), fontsize="small")
        axes.set(xlabel="step", ylim=0)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure
