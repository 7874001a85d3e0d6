"""Draw decoded futures, and the diagram of the attack."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trusted_imagination.report import figures
from trusted_imagination.sim.tasks import Pixels

Point = tuple[float, float]
CAMERAS = ("scene camera", "wrist camera")
INK = "0.2"


def gallery(panels: Mapping[str, Pixels]) -> Figure:
    """One titled column a picture, and one row a camera."""
    cameras = CAMERAS[: len(next(iter(panels.values())))]
    figure = figures.new_figure(1.45 * len(panels) + 0.25, 0.3 + 1.5 * len(cameras))
    grid = figure.subplots(len(cameras), len(panels), squeeze=False)
    for column, (title, views) in zip(grid.T, panels.items(), strict=True):
        column[0].set_title(title, fontsize=8)
        for axes, view in zip(column, views, strict=True):
            _show(axes, view)
    for axes, camera in zip(grid[:, 0], cameras, strict=True):
        axes.set_ylabel(camera, fontsize=8)
    return figure


class Diagram:
    """Pictures, boxes and arrows, placed in inches from the lower left."""

    def __init__(self, width: float, height: float) -> None:
        self.figure = figures.new_figure(width, height)
        self.figure.set_layout_engine("none")
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(0, height))
        self.axes.set_axis_off()

    def picture(self, centre: Point, view: np.ndarray, title: str, side: float = 0.9) -> None:
        x, y = centre
        corner = (x - side / 2, y - side / 2, side, side)
        _show(self.axes.inset_axes(corner, transform=self.axes.transData), view)
        self.text((x, y + side / 2 + 0.04), title, va="bottom")

    def box(self, centre: Point, text: str, colour: object = INK) -> None:
        frame = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": colour}
        self.text(centre, text, bbox=frame | {"linewidth": 1.3}, zorder=4)

    def text(self, centre: Point, text: str, **style: object) -> None:
        usual = {"ha": "center", "va": "center", "fontsize": 8, "color": INK}
        self.axes.text(*centre, text, usual | style)

    def arrow(self, *points: Point, colour: object = INK, style: str = "-") -> None:
        """Through `points`, with its head at the last."""
        self.axes.plot(*zip(*points, strict=True), color=colour, linestyle=style, linewidth=1.1)
        (x, y), (to_x, to_y) = points[-2:]
        back = 0.02 / np.hypot(to_x - x, to_y - y)
        head = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0}
        tail = (to_x + back * (x - to_x), to_y + back * (y - to_y))
        self.axes.annotate("", points[-1], tail, arrowprops=head)


def _show(axes: Axes, view: np.ndarray) -> None:
    axes.imshow(view, interpolation="none")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
