"""One style for every figure, safe for colour-blind readers."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import seaborn as sns
from jaxtyping import Float, UInt8
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from trusted_imagination._runtime import files

PALETTE = sns.color_palette("colorblind")
COLOURS = {
    "clean": "0.35",
    "random": PALETTE[0],
    "adversarial": PALETTE[3],
    "imagination_only": PALETTE[1],
    "direct": PALETTE[4],
    "universal": PALETTE[2],
}
# Each condition also has its own marker, for printing in greyscale.
MARKERS = dict(zip(COLOURS, "Dos^vP", strict=True))
CAMERAS = ("scene camera", "wrist camera")
LARGEST_PREVIEW = 60_000  # bytes, because executed notebooks are kept in Git


class Picture(NamedTuple):
    """A saved figure. The HTML paper takes each one that a notebook displays."""

    path: Path
    caption: str

    def __repr__(self) -> str:
        return self.caption

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        kind, data = "image/png", self.path.read_bytes()
        if len(data) > LARGEST_PREVIEW:
            preview, jpeg = Image.open(self.path).convert("RGB"), io.BytesIO()
            preview.thumbnail((900, 900), Image.Resampling.LANCZOS)
            preview.save(jpeg, "jpeg", quality=80)
            kind, data = "image/jpeg", jpeg.getvalue()
        return {kind: data}, {"figure": self.path.name}


def new_figure(width: float, height: float) -> Figure:
    """An empty figure of this size in inches, in the project's style."""
    style = {
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    }
    sns.set_theme(
        "paper", "ticks", PALETTE, font="DejaVu Sans", font_scale=1.1, color_codes=False, rc=style
    )
    return Figure((width, height), dpi=150, layout="constrained")


def whiskers(rates: pd.DataFrame) -> Float[np.ndarray, "2 rows"]:
    """The intervals of `rate`, as the lengths that Matplotlib's `errorbar` takes."""
    return np.abs([rates.rate - rates.low, rates.high - rates.rate])


def show_frame(axes: Axes, frame: UInt8[np.ndarray, "height width 3"]) -> None:
    axes.imshow(frame, interpolation="none")
    axes.set(xticks=[], yticks=[], frame_on=False)


def gallery(panels: Mapping[str, UInt8[np.ndarray, "view height width 3"]]) -> Figure:
    """One titled column for each picture, and one row for each camera."""
    cameras = CAMERAS[: len(next(iter(panels.values())))]
    figure = new_figure(1.45 * len(panels) + 0.25, 0.3 + 1.5 * len(cameras))
    grid = figure.subplots(len(cameras), len(panels), squeeze=False)
    for column, (title, views) in zip(grid.T, panels.items(), strict=True):
        column[0].set_title(title, fontsize=8)
        for axes, view in zip(column, views, strict=True):
            show_frame(axes, view)
    for axes, camera in zip(grid[:, 0], cameras, strict=True):
        axes.set_ylabel(camera, fontsize=8)
    return figure


def as_png(figure: Figure) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi="figure")
    return png.getvalue()


def save_figure(figure: Figure, path: Path, *, caption: str) -> Picture:
    """Write a PNG and a PDF.

    A PNG with the same pixels is left alone: compression differs between machines.
    """
    png = as_png(figure)
    if not path.exists() or Image.open(path).tobytes() != Image.open(io.BytesIO(png)).tobytes():
        with files.replacing(path) as file:
            file.write(png)
    figure.set_layout_engine("none")  # keep the PNG's layout, and save computing it again
    figure.savefig(path.with_suffix(".pdf"))
    return Picture(path, caption)
