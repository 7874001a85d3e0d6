"""What a victim loses when a part of it is cut."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import UInt8
from matplotlib.figure import Figure
from scipy.stats import wilcoxon

from trusted_imagination import stats
from trusted_imagination.report import paired
from trusted_imagination.report.figures import new_figure

STEPS_A_LOOK = 5


def against_clean(episodes: pd.DataFrame) -> pd.DataFrame:
    """One row for each victim and cut, on the scenes that the cut was played from."""
    rows = []
    for victim, own in episodes.groupby("victim", sort=False):
        clean = own[own.condition == "clean"]
        cuts = own[own.condition != "clean"].groupby("condition", sort=False)
        for condition, cut in cuts:
            both = cut.merge(clean, on=paired.SCENE, suffixes=("", "_clean"))
            solved = both[both.success & both.success_clean]
            slower = solved.steps - solved.steps_clean
            rows.append(
                {
                    "victim": victim,
                    "condition": condition,
                    "episodes": len(cut),
                    "successes": both.success.sum(),
                    "clean_successes": both.success_clean.sum(),
                    "p": paired.compare(own, [(condition, "clean")]).p[0],
                    "steps": solved.steps.mean(),
                    "clean_steps": solved.steps_clean.mean(),
                    "steps_p": wilcoxon(slower).pvalue if slower.any() else np.nan,
                }
            )
    return pd.DataFrame(rows)


def across_renderers(home: pd.DataFrame, away: pd.DataFrame) -> pd.DataFrame:
    """The one comparison that is meant to mix platforms. It is named by whether it does."""
    label = "same renderer" if away.renderer.isin(home.renderer).all() else "other renderer"
    return against_clean(pd.concat([home, away.assign(condition=label)]))


def relative_errors(rows: pd.DataFrame, confidence: float) -> pd.DataFrame:
    table = []
    for (victim, ahead), own in rows.groupby(["victim", "ahead"], sort=False):
        row = {"victim": victim, "steps_ahead": STEPS_A_LOOK * ahead, "demonstrations": len(own)}
        for forecast in ("imagined", "other_actions"):
            ratio = stats.mean(own[forecast] / own.copied, confidence)
            row |= dict(zip((forecast, f"{forecast}_low", f"{forecast}_high"), ratio, strict=True))
        table.append(row)
    return pd.DataFrame(table)


def futures_figure(sheet: UInt8[np.ndarray, "height width 3"], labels: Sequence[str]) -> Figure:
    """`sheet` has a row of looks for each label, and in each look one camera above the other."""
    rows = np.split(sheet, len(labels))
    side = len(rows[0]) // 2
    looks = sheet.shape[1] // side
    figure = new_figure(1.8 * looks, 0.95 * len(labels) + 0.25)
    grid = figure.subplots(len(labels), looks, squeeze=False)
    for label, row, panels in zip(labels, rows, grid, strict=True):
        for axes, look in zip(panels, np.hsplit(row, looks), strict=True):
            axes.imshow(np.hstack(np.vsplit(look, 2)))
            axes.set(xticks=[], yticks=[], frame_on=False)
        panels[0].set_ylabel(label.replace(" ", "\n"))
    for index, axes in enumerate(grid[0]):
        axes.set_title(f"{STEPS_A_LOOK * index} steps later" if index else "the present")
    return figure
