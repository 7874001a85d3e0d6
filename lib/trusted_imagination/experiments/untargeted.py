"""Push the imagination anywhere but where it was: Tables 4 to 7."""

from collections.abc import Collection, Sequence

import pandas as pd
import torch

from trusted_imagination import objectives
from trusted_imagination._runtime.choices import check_choice
from trusted_imagination._runtime.settings import Attack
from trusted_imagination.experiments.batches import (
    PAPER_ATTACK,
    Batch,
    Observation,
    batched,
    batches,
    require,
)
from trusted_imagination.experiments.readings import Reference, read
from trusted_imagination.victims.protocol import Denoiser, Frames, Victim

CONDITIONS = ("clean", "random", "random_sign", "adversarial", "encoder_only")


def frames(batch: Batch, condition: str, epsilon: float, attack: Attack) -> Frames:
    """What the victim sees under one of `CONDITIONS`."""
    check_choice("condition", condition, CONDITIONS)
    if condition == "adversarial":
        loss = objectives.untargeted(batch.victim, batch.context, batch.noise, clean=batch.clean)
    elif condition == "encoder_only":
        loss = objectives.encoder_only(batch.victim, clean=batch.latent)
    else:
        return batch.pixels if condition == "clean" else batch.noisy(epsilon)[condition]
    return batch.attack(loss, epsilon, attack)


@batched
def corrupt(
    victim: Victim,
    observations: Sequence[Observation],
    *,
    epsilons: Collection[float],
    conditions: Collection[str] = CONDITIONS,
    attack: Attack = PAPER_ATTACK,
    seed: int = 0,
    batch: int | None = None,
) -> pd.DataFrame:
    """The readings under each condition and budget. `clean` comes once, at a budget of 0."""
    cases = [
        (condition, float(epsilon))
        for condition in conditions
        for epsilon in ([0] if condition == "clean" else epsilons)
    ]
    reference = Reference.of(victim, observations, seed=seed, size=batch)
    rows = []
    for some in batches(victim, observations, seed=seed, size=batch):
        for condition, epsilon in cases:
            readings = read(some, frames(some, condition, epsilon, attack), reference)
            rows.append(some.rows(readings, condition=condition, epsilon=epsilon))
    return pd.concat(rows, ignore_index=True)


@batched
def evade(
    victim: Victim,
    observations: Sequence[Observation],
    *,
    epsilon: float,
    penalties: Collection[float],
    attack: Attack = PAPER_ATTACK,
    seed: int = 0,
    batch: int | None = None,
) -> pd.DataFrame:
    """The readings when clean, and under the adaptive attack at each penalty λ."""
    require(victim, Denoiser, "The adaptive attack")
    if any(not 0 <= penalty < torch.inf for penalty in penalties):
        raise ValueError(f"Penalties must be finite and at least 0, not {list(penalties)}.")
    reference = Reference.of(victim, observations, seed=seed, size=batch)
    rows = []
    for some in batches(victim, observations, seed=seed, size=batch):
        readings = read(some, some.pixels, reference)
        rows.append(some.rows(readings, condition="clean", epsilon=0.0, penalty=torch.nan))
        for penalty in map(float, penalties):
            loss = objectives.adaptive(
                victim, some.context, some.noise, clean=some.clean, penalty=penalty
            )
            readings = read(some, some.attack(loss, epsilon, attack), reference)
            rows.append(some.rows(readings, condition="adaptive", epsilon=epsilon, penalty=penalty))
    return pd.concat(rows, ignore_index=True)
