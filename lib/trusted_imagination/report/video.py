"""Episodes side by side, above the detector's score."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import UInt8
from matplotlib.backends.backend_agg import FigureCanvasAgg

from trusted_imagination.episodes.records import Episode
from trusted_imagination.report.figures import COLOURS, new_figure
from trusted_imagination.sim.tasks import Pixels


def side_by_side(
    episodes: Sequence[Episode], frames: Mapping[str, Sequence[Pixels]], chunk: int
) -> Iterator[UInt8[np.ndarray, "height width 3"]]:
    """One picture a look. `frames` holds what the cameras saw in each episode's condition."""
    figure = new_figure(8, 4)
    figure.set_dpi(100)
    canvas = FigureCanvasAgg(figure)
    names = [episode.trial.treatment.condition for episode in episodes]
    panels = figure.subplot_mosaic([[*names], ["score" for _ in names]], height_ratios=[1.6, 1])
    trial, longest = episodes[0].trial, max(len(episode.detector) for episode in episodes)
    figure.suptitle(
        f"Reference victim “{trial.victim}”, LIBERO-10 task {trial.task}, start {trial.start}"
    )
    highest = max(max(episode.detector) for episode in episodes)
    panels["score"].set(
        xlim=(0, chunk * longest), ylim=(0, 1.1 * highest), xlabel="step", ylabel="detector score"
    )
    images, lines = {}, {}
    for name in names:
        images[name] = panels[name].imshow(
            np.hstack(tuple(frames[name][0])), interpolation="lanczos"
        )
        panels[name].set_axis_off()
        panels[name].set_title(name, color=COLOURS[name])
        (lines[name],) = panels["score"].plot([], [], color=COLOURS[name], linewidth=1.6)
    canvas.draw()
    figure.set_layout_engine("none")

    for look in range(longest):
        for name, episode in zip(names, episodes, strict=True):
            scores = episode.detector[: look + 1]
            images[name].set_data(np.hstack(tuple(frames[name][len(scores) - 1])))
            lines[name].set_data(chunk * np.arange(len(scores)), scores)
            panels[name].title.set_text(_title(episode, ended=len(scores) == len(episode.detector)))
        canvas.draw()
        yield np.array(canvas.buffer_rgba())[..., :3]


def _title(episode: Episode, *, ended: bool) -> str:
    treatment = episode.trial.treatment
    title = treatment.condition + (f", ε = {treatment.epsilon:g}" if treatment.epsilon else "")
    outcome = "succeeded" if episode.success else "failed"
    return f"{title}: {outcome} after {len(episode.levels)} steps" if ended else title
