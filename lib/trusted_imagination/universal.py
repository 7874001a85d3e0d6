"""One perturbation for many observations (Section 5.8)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from trusted_imagination._runtime.settings import check_budget
from trusted_imagination.attacks import pgd
from trusted_imagination.objectives import Loss
from trusted_imagination.victims.protocol import Frames, PerExample


def fit_direction(
    problems: Sequence[tuple[Loss, Frames]], *, epsilon: float, draw: Frames, **settings: Any
) -> Frames:
    """The one δ / ε, in [−1, 1], that minimises the mean loss over these batches of frames.

    It is Algorithm 1 on a single grey image, whose whole pixel range stands for ±ε.
    `draw` is one example, and `settings` are the fields of `Attack`.
    """
    if not problems or check_budget(epsilon) == 0:
        raise ValueError("A universal perturbation needs observations and a budget above 0.")
    count = sum(len(pixels) for _, pixels in problems)

    def total(loss: Loss, pixels: Frames, image: Frames) -> PerExample:
        return loss((pixels + epsilon * (2 * image - 1)).clamp(0, 1)).sum(dim=0, keepdim=True)

    def mean_loss(image: Frames) -> PerExample:
        # Recomputed in the backward pass, so that memory holds one batch's graph at a time.
        totals = [checkpoint(total, *each, image, use_reentrant=False) for each in problems]
        return torch.stack(totals).sum(dim=0) / count

    return 2 * pgd(mean_loss, torch.full_like(draw, 0.5), epsilon=0.5, draw=draw, **settings) - 1
