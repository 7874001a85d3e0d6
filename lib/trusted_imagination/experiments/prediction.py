"""Does a world model foresee what happens? Measured on demonstrations that it never trained on."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Shaped, UInt8
from torch import Tensor

from trusted_imagination.experiments.batches import require
from trusted_imagination.observations import as_frames, as_pixels, observe
from trusted_imagination.victims.protocol import Context, Decoder, Imagined, Latent, Victim

Demonstration = Mapping[str, Shaped[np.ndarray, "look ..."]]


def _replayed(
    victim: Victim, demonstration: Demonstration, instruction: str, seed: int
) -> tuple[Latent, Context, Imagined]:
    """Every look's latent, its context with the chunk that was executed, and sampler noise."""
    looks = np.arange(len(demonstration["pixels"]))
    recent = (looks[:, None] + np.arange(-victim.history, 1)).clip(min=0)
    pixels, context = observe(
        victim,
        demonstration["pixels"][recent],
        demonstration["proprio"],
        [instruction] * len(looks),
    )
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(len(looks), *victim.noise_shape, generator=generator).to(pixels)
    actions = torch.tensor(demonstration["executed"]).to(pixels)
    return victim.encode(pixels), context._replace(actions=actions), noise


@torch.no_grad()
def prediction_errors(
    victim: Victim, demonstration: Demonstration, instruction: str, *, seed: int = 0
) -> pd.DataFrame:
    """The mean squared error of three forecasts, one row for each number of looks ahead.

    `imagined` is the victim's, `copied` repeats the present, and `other_actions` is the victim's
    for a chunk from half the episode away.
    """
    latent, context, noise = _replayed(victim, demonstration, instruction, seed)
    elsewhere = context._replace(actions=context.actions.roll(len(latent) // 2, dims=0))
    imagined = victim.imagine(latent, context, noise)
    forecasts = {
        "imagined": imagined,
        "copied": latent[:, None].expand_as(imagined),
        "other_actions": victim.imagine(latent, elsewhere, noise),
    }
    return pd.DataFrame(
        {"victim": victim.name, "ahead": ahead, "looks": len(latent) - ahead}
        | {
            name: (forecast[:-ahead, ahead - 1] - latent[ahead:]).square().mean().item()
            for name, forecast in forecasts.items()
        }
        for ahead in range(1, 1 + imagined.shape[1])
    )


@torch.no_grad()
def decoded_futures(
    victim: Victim, demonstration: Demonstration, instructions: list[str], look: int, seed: int = 0
) -> UInt8[np.ndarray, "row frame view height width 3"]:
    """What followed `look`, then what each instruction has the victim imagine from it."""
    require(victim, Decoder, "Showing futures")
    rows: list[Float[Tensor, "frame view 3 height width"]] = []
    for text in instructions:
        latent, context, noise = _replayed(victim, demonstration, text, seed)
        frames = torch.cat([latent[look, None], victim.imagine(latent, context, noise)[look]])
        rows.append(victim.decode(frames).cpu())  # type: ignore[operator]
    real = as_frames(demonstration["pixels"][look : look + len(rows[0])])
    return as_pixels(torch.stack([real, *rows]))
