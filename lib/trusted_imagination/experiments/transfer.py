"""Fit one perturbation on some observations, and try it, frozen, on others: Section 5.8."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from jaxtyping import Int8

from trusted_imagination import objectives, universal
from trusted_imagination._runtime.settings import Attack
from trusted_imagination.experiments.batches import DEFAULT_ATTACK, Observation, batched, batches
from trusted_imagination.experiments.readings import Reference, read
from trusted_imagination.victims.protocol import Step, Victim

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
    attack: Attack = DEFAULT_ATTACK,
    seed: int = 0,
    batch: int | None = None,
) -> Perturbation:
    """The perturbation with the lowest mean loss over `observations`: by default, −corruption."""
    parts = list(batches(victim, observations, seed=seed, size=batch))
    problems = [(objective(victim, some.step(epsilon, attack)), some.pixels) for some in parts]
    # From ±ε, constant steps visit a few levels only, and the stored array compresses well.
    start = parts[0].draw[:1].sign()
    direction = universal.fit_direction(
        problems, epsilon=epsilon, draw=start, **attack.model_dump()
    )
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
