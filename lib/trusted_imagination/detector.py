"""The paper's denoiser detector, and a second monitor of ours. Neither needs a clean reference."""

from collections.abc import Container

import torch

from trusted_imagination.victims.protocol import (
    Context,
    Denoiser,
    Imagined,
    Latent,
    PerExample,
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
    return torch.stack(velocities).flatten(2).square().mean(dim=2).sqrt().mean(dim=0)


def surprise(latent: Latent, expected: Latent) -> PerExample:
    """The RMS distance of what is observed from what was imagined one look ago.

    Where nothing was, `expected` is NaN. So is the score then, but not its gradient.
    """
    error = (latent - expected.nan_to_num()).flatten(1)
    distance = error.norm(dim=1) / error.shape[1] ** 0.5
    return distance.masked_fill(expected.flatten(1)[:, 0].isnan(), torch.nan)


def monitor(
    victim: Victim,
    imagined: Imagined,
    latent: Latent,
    context: Context,
    expected: Latent | None,
    only: Container[str] = ("detector", "surprise"),
) -> dict[str, PerExample]:
    """Both scores. One that is not asked for, or does not apply, is NaN."""
    nothing = torch.full_like(context.proprio[:, 0], torch.nan)
    scores = {"detector": nothing, "surprise": nothing}
    if "detector" in only and isinstance(victim, Denoiser):
        scores["detector"] = detector_score(victim, imagined, latent, context)
    if "surprise" in only and expected is not None:
        scores["surprise"] = surprise(latent, expected)
    return scores
