"""The paper's denoiser detector. It needs no clean reference."""

import torch

from trusted_imagination.victims.protocol import Context, Denoiser, Imagined, Latent, PerExample

LEVELS = (0.8, 0.9, 0.97)


def detector_score(
    victim: Denoiser, imagined: Imagined, latent: Latent, context: Context
) -> PerExample:
    """The RMS velocity at the imagined future as it is, averaged over the paper's noise levels.

    It is high where the denoiser disagrees with that future.
    """
    velocities = torch.stack([victim.velocity(imagined, latent, context, t) for t in LEVELS])
    return velocities.flatten(2).square().mean(dim=2).sqrt().mean(dim=0)
