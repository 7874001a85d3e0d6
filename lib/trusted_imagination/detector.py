"""The paper's denoiser detector, and monitors of ours. None needs the clean frames."""

from collections.abc import Collection, Mapping
from typing import Any, cast

import torch

from trusted_imagination.metrics import widened
from trusted_imagination.victims.protocol import (
    Context,
    Denoiser,
    Imagined,
    Latent,
    Monitor,
    PerExample,
    Seen,
    Step,
    Victim,
)

LEVELS = (0.8, 0.9, 0.97)


def detector_score(
    victim: Denoiser,
    imagined: Imagined,
    latent: Latent,
    context: Context,
    noise: Imagined | None = None,
) -> PerExample:
    """The RMS velocity at the imagined future, averaged over the paper's noise levels.

    It is high where the denoiser disagrees with that future. The future is presented as it is,
    or with `noise` it is first noised to each level, which is the paper's other reading.
    """
    velocities = [
        victim.velocity(
            imagined if noise is None else victim.noised(imagined, latent, noise, level),
            latent,
            context,
            level,
        )
        for level in LEVELS
    ]
    return widened(torch.stack(velocities)).flatten(2).square().mean(dim=2).sqrt().mean(dim=0)


def surprise(latent: Latent, expected: Latent) -> PerExample:
    """The RMS distance of what is observed from what was imagined one decision ago.

    Where nothing was, `expected` is NaN. So is the score then, but not its gradient.
    """
    error = (widened(latent) - expected.nan_to_num()).flatten(1)
    distance = error.norm(dim=1) / error.shape[1] ** 0.5
    return distance.masked_fill(expected.flatten(1)[:, 0].isnan(), torch.nan)


def zeroed_present(victim: Victim, step: Step, seen: Seen) -> PerExample:
    """A monitor: the detector's score when the denoiser is given zeros for the present.

    The denoiser then cannot vouch for a future by the attacked present that produced it.
    """
    if not isinstance(victim, Denoiser):
        raise TypeError(f"`zeroed_present` needs a denoiser, and `{victim.name}` has none.")
    return detector_score(victim, seen.imagined, torch.zeros_like(seen.latent), step.context)


def nearest_token(real: Latent) -> Monitor:
    """Make a monitor: the mean RMS distance of imagined tokens from the nearest token of `real`.

    `real` holds encoded clean frames from other episodes. A token is a vector on the last axis.
    """
    if real.ndim < 2 or not real.numel() or not real.isfinite().all():
        raise ValueError("`real` must be the finite latents of one clean observation or more.")
    known, shape = widened(real.detach()).flatten(0, -2), tuple(real.shape[1:])

    def monitor(victim: Victim, step: Step, seen: Seen) -> PerExample:
        if (frame := tuple(seen.imagined.shape[2:])) != shape:
            raise ValueError(f"An imagined frame has the shape {frame}, and a real one {shape}.")
        # In float64, because distances come from differences of squared norms.
        tokens = seen.imagined.double().flatten(1, -2)
        nearest = torch.cdist(tokens, known.to(tokens)).amin(dim=-1)
        return nearest.mean(dim=1) / shape[-1] ** 0.5

    return monitor


MONITORS: dict[str, Monitor] = {
    "detector": lambda victim, step, seen: detector_score(
        cast(Denoiser, victim), seen.imagined, seen.latent, step.context
    ),
    "surprise": lambda victim, step, seen: surprise(seen.latent, cast(Latent, step.expected)),
}


def applicable(victim: Victim, step: Step) -> list[str]:
    """The built-in monitors that can score this victim."""
    able = {"detector": isinstance(victim, Denoiser), "surprise": step.expected is not None}
    return [name for name in MONITORS if able[name]]


def score(name: str, victim: Victim, step: Step, seen: Seen) -> PerExample:
    """One monitor's scores, be it built in or among `step.monitors`."""
    if name in MONITORS:
        return MONITORS[name](victim, step, seen)
    scores = step.monitors[name](victim, step.copied(), Seen(*(x.clone() for x in seen)))
    if scores is None or (scores := torch.as_tensor(scores)).numel() != len(seen.pixels):
        got = "None" if scores is None else f"the shape {tuple(scores.shape)}"
        raise ValueError(f"The monitor `{name}` returned {got}. Return one value an example.")
    if not scores.isfinite().all():
        raise ValueError(f"The monitor `{name}` returned {scores.tolist()}. Scores must be finite.")
    return scores.flatten().to(seen.pixels.device, torch.float64)


def as_monitors(monitors: Any, taken: Collection[str] = ()) -> dict[str, Monitor]:
    """A user's monitors, checked. Their names become columns, beside those that are `taken`."""
    monitors = {} if monitors is None else monitors
    if not isinstance(monitors, Mapping) or not all(map(callable, monitors.values())):
        raise TypeError('`monitors` names functions (victim, step, seen): {"mine": score}.')
    own = {name: each for name, each in monitors.items() if MONITORS.get(name) is not each}
    for name in own:
        if not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"Name a monitor with letters, digits and underscores, not {name!r}.")
        if name in (*MONITORS, *taken) or name.endswith(("_peak", "_low")):
            raise ValueError(f"`{name}` is taken by another column. Rename the monitor.")
    return own
