"""One style for every figure, safe for colour-blind readers."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import seaborn as sns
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
# Shape repeats what colour says, for print in grey.
MARKERS = dict(zip(COLOURS, "Dos^vP", strict=True))
LARGEST_PREVIEW = 60_000  # bytes; executed notebooks are tracked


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
