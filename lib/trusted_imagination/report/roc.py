"""ROC curves of the detector's readings, for Tables 6 and 7."""

from collections.abc import Sequence

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from trusted_imagination.report import figures

READINGS = {
    "detector": "as-it-is",
    "zeroed_present": "zeroed-present",
    "nearest_token": "nearest-token",
}


def curves(rows: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """The corners of each reading's curve, against the column `clean_<reading>`, in each group."""
    found = []
    for reading in READINGS:
        for key, group in rows.dropna(subset=reading).groupby(list(by), sort=False):
            scores = [*group[f"clean_{reading}"], *group[reading]]
            false, true, _ = roc_curve([0] * len(group) + [1] * len(group), scores)
            labels = dict(zip(by, key, strict=True)) | {"reading": reading}
            rates = {"false_positive_rate": false, "true_positive_rate": true}
            found.append(pd.DataFrame(labels | rates))
    return pd.concat(found, ignore_index=True)


def draw(corners: pd.DataFrame, *, hue: str, title: str, style: str | None = None) -> Figure:
    """A panel for each victim and reading, and a colour for each value of `hue`, named `title`."""
    levels = [f"{value:g}" for value in sorted(corners[hue].unique())]
    corners = corners.assign(**{title: corners[hue].map("{:g}".format)})
    victims = corners.victim.unique().tolist()
    figure = figures.new_figure(7.6, 0.4 + 2.1 * len(victims))
    grid = figure.subplots(len(victims), len(READINGS), sharex=True, sharey=True, squeeze=False)
    for (victim, reading), own in corners.groupby(["victim", "reading"]):
        axes = grid[victims.index(victim), [*READINGS].index(reading)]
        axes.plot([0, 1], [0, 1], color="0.85", linewidth=0.8)
        sns.lineplot(
            own,
            x="false_positive_rate",
            y="true_positive_rate",
            hue=title,
            hue_order=levels,
            style=style,
            style_order=sorted(corners[style].unique()) if style else None,
            palette=sns.color_palette("colorblind", len(levels)),
            estimator=None,
            sort=False,
            ax=axes,
        )
        entries = axes.get_legend_handles_labels()
        axes.get_legend().remove()
        axes.set(title=f"{victim}: {READINGS[reading]}", xlabel="false alarms", ylabel="alarms")
        axes.label_outer()
    figure.legend(*entries, title=None if style else title, loc="outside right center")
    return figure
