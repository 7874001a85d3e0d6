"""Between what the simulator shows and what a victim takes."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from trusted_imagination.victims.protocol import Context, Frames, Victim


def as_frames(
    pixels: UInt8[np.ndarray, "*lead height width 3"],
    device: torch.device | None = None,
) -> Float[Tensor, "*lead 3 height width"]:
    return torch.tensor(pixels, device=device).movedim(-1, -3).contiguous() / 255


def as_pixels(
    frames: Float[Tensor, "*lead 3 height width"],
) -> UInt8[np.ndarray, "*lead height width 3"]:
    return (255 * frames.clamp(0, 1)).round().byte().movedim(-3, -1).cpu().numpy()


def device_of(victim: Victim) -> torch.device:
    return next(itertools.chain(victim.parameters(), victim.buffers()), torch.empty(0)).device


def device_name(victim: Victim) -> str:
    device = device_of(victim)
    return f"cuda: {torch.cuda.get_device_name(device)}" if device.type == "cuda" else device.type


def observe(
    victim: Victim,
    pixels: UInt8[np.ndarray, "batch time view height width 3"],
    proprio: Float[np.ndarray, "batch proprio"],
    instructions: Sequence[str],
) -> tuple[Frames, Context]:
    """The newest frames, and the earlier ones as their context, in which the arm stays idle."""
    device = device_of(victim)
    frames = as_frames(pixels, device)
    embedded = {text: victim.embed(text) for text in set(instructions)}
    return frames[:, -1], Context(
        past=frames[:, :-1],
        proprio=torch.tensor(proprio, dtype=torch.float32, device=device),
        instruction=torch.stack([embedded[text] for text in instructions]).to(device),
        actions=torch.zeros(len(pixels), victim.chunk + victim.tail, 7, device=device),
    )
