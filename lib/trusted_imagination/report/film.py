"""Replayed episodes as a video: a row of pictures for each, above their scores."""

import base64
import functools
import io
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import imageio.v3 as iio
import numpy as np
from jaxtyping import UInt8
from matplotlib.backends.backend_agg import FigureCanvasAgg

from trusted_imagination._runtime import files
from trusted_imagination._runtime.choices import check_choice
from trusted_imagination.report.figures import COLOURS, PALETTE, new_figure

Image = UInt8[np.ndarray, "height width 3"]
Pictures = UInt8[np.ndarray, "decision view height width 3"]

FPS = 8  # decisions a second: twice real time for the shipped victims
HOLD = 2  # seconds on the last frame, to see how it ended
MP4 = {"plugin": "FFMPEG", "fps": FPS, "quality": None, "output_params": ["-crf", "30"]}
WIDTH, DPI = 11, 80  # inches; sides of whole fifths of an inch suit the codec's 16-pixel blocks


class Replayed(NamedTuple):
    """One episode, with an entry for each decision."""

    condition: str
    title: str  # the victim, task, condition and outcome
    steps: Sequence[int]
    pictures: Mapping[str, Pictures]  # by their captions
    scores: Mapping[str, Sequence[float]]  # as stored; NaN where there was none
    thresholds: Sequence[tuple[str, float]]  # of the gate, with their monitors
    caveat: str  # what is not as it was in the stored episode, or nothing


class Film:
    """What `ti.replay` returns. Jupyter displays it as a video."""

    def __init__(self, episodes: Sequence[Replayed]) -> None:
        self.episodes = list(episodes)

    def __repr__(self) -> str:
        return "\n".join(f"{each.title}. {each.caveat}".strip() for each in self.episodes)

    def _repr_html_(self) -> str:
        self._write(video := io.BytesIO(), ".mp4")
        source = f"data:video/mp4;base64,{base64.b64encode(video.getvalue()).decode()}"
        return f'<video controls autoplay muted loop style="max-width:100%" src="{source}"></video>'

    def save(self, path: str | Path) -> Path:
        """Write an .mp4, .webp or .gif file."""
        path = Path(path).expanduser()
        check_choice("video format", path.suffix.lower(), [".mp4", ".webp", ".gif"])
        with files.replacing(path) as file:
            self._write(file, path.suffix.lower())
        return path

    @functools.cached_property
    def frames(self) -> list[Image]:
        """The video's frames, one a decision."""
        return list(_draw(self.episodes))

    def _write(self, file: BinaryIO, suffix: str) -> None:
        frames = self.frames
        milliseconds = [1000 // FPS] * (len(frames) - 1) + [1000 * HOLD]
        options: dict[str, Any] = {"duration": milliseconds, "loop": 0, "quality": 50}
        if suffix == ".mp4":
            frames, options = frames + frames[-1:] * HOLD * FPS, MP4
        iio.imwrite(file, frames, extension=suffix, **options)


def _draw(episodes: Sequence[Replayed]) -> Iterator[Image]:
    columns = max(len(each.pictures) for each in episodes)
    caveats = [textwrap.wrap(each.caveat, 135) for each in episodes]
    heights = [WIDTH / max(columns, 2) / 2 + 0.6 + 0.2 * len(lines) for lines in caveats] + [1.8]
    figure = new_figure(WIDTH, round(5 * sum(heights)) / 5)
    figure.set_dpi(DPI)
    *rows, below = figure.subfigures(len(heights), height_ratios=heights, squeeze=False).flat
    names = list(dict.fromkeys(name for each in episodes for name in each.scores))
    plots = dict(zip(names, below.subplots(1, len(names), squeeze=False)[0], strict=True))
    conditions, images = [each.condition for each in episodes], []
    stock = len(set(conditions) & set(COLOURS)) == len(episodes)
    for number, (episode, row, caveat) in enumerate(zip(episodes, rows, caveats, strict=True)):
        colour = COLOURS[episode.condition] if stock else PALETTE[number % len(PALETTE)]
        row.suptitle(episode.title, color=colour, fontweight="bold", fontsize=12)
        if caveat:
            row.supxlabel("\n".join(caveat), color="darkred", fontsize=11)
        panels = row.subplots(1, columns, squeeze=False)[0]
        for panel in panels:
            panel.set_axis_off()
        for panel, (caption, pictures) in zip(panels, episode.pictures.items(), strict=False):
            panel.set_title(caption, fontsize=11)
            image = panel.imshow(np.hstack(tuple(pictures[0])), interpolation="hanning")
            images.append((image, episode.steps, pictures))
        for name, scores in episode.scores.items():
            plots[name].plot(episode.steps, scores, ".-", color=colour, markersize=3)
        for name, level in episode.thresholds:
            plots[name].axhline(level, color=colour, linestyle="--", label="gate")
            plots[name].legend(handles=plots[name].lines[-1:])
    cursors = []
    for name, plot in plots.items():
        plot.set(title=name, xlabel="step")
        cursors.append(plot.axvline(0, color="black", linewidth=1, animated=True))

    # Only what moves is drawn again.
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    still = canvas.copy_from_bbox(figure.bbox)
    for step in sorted({step for each in episodes for step in each.steps}):
        canvas.restore_region(still)
        for image, steps, pictures in images:
            image.set_data(np.hstack(tuple(pictures[np.searchsorted(steps, step, "right") - 1])))
            figure.draw_artist(image)
        for cursor in cursors:
            cursor.set_xdata([step, step])
            figure.draw_artist(cursor)
        yield np.array(canvas.buffer_rgba())[..., :3]
