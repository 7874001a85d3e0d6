"""Fit one perturbation on some observations, and try it, frozen, on others: Section 5.8."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Int8
from torch.utils.checkpoint import checkpoint

from trusted_imagination import attacks, objectives
from trusted_imagination._runtime.settings import Attack, check_budget
from trusted_imagination.experiments.batches import Observation, batched, batches
from trusted_imagination.experiments.readings import Reference, read
from trusted_imagination.objectives import Loss
from trusted_imagination.victims.protocol import Frames, PerExample, Step, Victim

LEVELS = 127
Perturbation = Int8[np.ndarray, "view 3 height width"]  # round(127 · δ / ε)


def corrupting(victim: Victim, step: Step) -> objectives.Loss:
    return objectives.untargeted(victim, step.context, step.noise, clean=step.clean)


@batched
def fit_universal(
    victim: Victim,
    observations: Sequence[Observation],
    *,
    epsilon: float,
    objective: objectives.Objective = corrupting,
    attack: Attack = Attack(),
    seed: int = 0,
    batch: int | None = None,
) -> Perturbation:
    """The perturbation with the lowest mean loss over `observations`: by default, −corruption."""
    parts = list(batches(victim, observations, seed=seed, size=batch))
    problems = [(objective(victim, some.step(epsilon, attack)), some.pixels) for some in parts]
    # From ±ε, constant steps visit a few levels only, and the stored array compresses well.
    start = parts[0].draw[:1].sign()
    direction = fit_direction(problems, epsilon=epsilon, draw=start, **attack.model_dump())
    return (LEVELS * direction[0]).round().to(torch.int8).cpu().numpy()


@batched
def transfer(
    victim: Victim,
    observations: Sequence[Observation],
    perturbation: Perturbation,
    *,
    epsilon: float,
    seed: int = 0,
    batch: int | None = None,
) -> pd.DataFrame:
    """The readings when clean, under noise and under `perturbation`, and each change's L2 norm."""
    reference = Reference.of(victim, observations, seed=seed, size=batch)
    rows = []
    for some in batches(victim, observations, seed=seed, size=batch):
        if perturbation.shape != some.pixels.shape[1:]:
            raise ValueError(
                f"A perturbation of shape {perturbation.shape} does not fit frames of shape "
                f"{tuple(some.pixels.shape[1:])}."
            )
        direction = torch.tensor(perturbation).to(some.pixels) / LEVELS
        seen = {"clean": some.pixels} | some.noisy(epsilon)
        seen["universal"] = some._replace(draw=direction).frames("universal", epsilon)
        for condition, pixels in seen.items():
            size = {"l2": (pixels - some.pixels).flatten(1).norm(dim=1)}
            readings = size | read(some, pixels, reference)
            rows.append(some.rows(readings, condition=condition, epsilon=epsilon))
    return pd.concat(rows, ignore_index=True)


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

    return (
        2 * attacks.pgd(mean_loss, torch.full_like(draw, 0.5), epsilon=0.5, draw=draw, **settings)
        - 1
    )
