"""One style for every figure, safe for colour-blind readers."""

import io
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from trusted_imagination import files

_PALETTE = sns.color_palette("colorblind")
COLOURS = {"clean": "0.35", "random": _PALETTE[0], "adversarial": _PALETTE[3]}
MARKERS = {"clean": "D", "random": "o", "adversarial": "s"}


def new_figure(width: float, height: float) -> Figure:
    sns.set_theme("paper", "ticks", font="DejaVu Sans", font_scale=1.1, rc={
        "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False,
    })  # fmt: skip
    return Figure((width, height), dpi=150, layout="constrained")


def plot_success(axes: Axes, rates: pd.DataFrame, budgets: Collection[float]) -> None:
    """Success against budget, with intervals. The clean rate stands at zero."""
    nudge = {
        "random": -0.015,
        "adversarial": 0.015,
    }  # of the axis, to part the intervals
    for condition, rows in rates.groupby("condition", sort=False):
        axes.errorbar(
            rows.epsilon + nudge.get(condition, 0) * max(budgets),
            rows.rate,
            yerr=np.abs([rows.rate - rows.low, rows.high - rows.rate]),
            color=COLOURS[condition],
            marker=MARKERS[condition],
            capsize=3,
            label=condition,
        )
        if condition == "clean":
            axes.axhline(rows.rate.item(), color=COLOURS["clean"], linestyle=":", linewidth=0.8)
    axes.set_xticks(sorted(budgets), [f"{budget:g}" for budget in sorted(budgets)])
    axes.set(ylim=(-0.04, 1.04), xlabel="budget ε (pixels in [0, 1])")


def as_png(figure: Figure) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi="figure")
    return png.getvalue()


def save_figure(figure: Figure, path: Path) -> bytes:
    """Write a PNG and a PDF, and return the PNG.

    A PNG with the same pixels is left alone: compression differs between machines.
    """
    png = as_png(figure)
    if not path.exists() or Image.open(path).tobytes() != Image.open(io.BytesIO(png)).tobytes():
        with files.replacing(path) as file:
            file.write(png)
    figure.savefig(path.with_suffix(".pdf"))
    return path.read_bytes()
