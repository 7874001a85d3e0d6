"""Move the imagination away from the clean future: Tables 4 to 7."""

from collections.abc import Collection, Mapping, Sequence

import pandas as pd
import torch

from trusted_imagination._runtime.settings import Attack
from trusted_imagination.conditions import Condition
from trusted_imagination.experiments.batches import Observation, as_conditions, batched, batches
from trusted_imagination.experiments.readings import Reference, as_monitors, read
from trusted_imagination.victims.protocol import Monitor, Victim

CONDITIONS = ("clean", "random", "random_sign", "adversarial", "encoder_only")


@batched
def corrupt(
    victim: Victim,
    observations: Sequence[Observation],
    *,
    epsilons: Collection[float],
    conditions: str | Condition | Collection[str | Condition] = CONDITIONS,
    monitors: Mapping[str, Monitor] | None = None,
    attack: Attack = Attack(),
    seed: int = 0,
    batch: int | None = None,
) -> pd.DataFrame:
    """The readings under each condition and budget. `clean` comes once, at a budget of 0."""
    cases = [
        (condition, float(epsilon))
        for condition in as_conditions(victim, conditions)
        for epsilon in (epsilons if condition.attacker else [0])
    ]
    monitors = as_monitors(monitors)
    reference = Reference.of(victim, observations, seed=seed, size=batch)
    rows = []
    for some in batches(victim, observations, seed=seed, size=batch):
        for condition, epsilon in cases:
            step = some.step(epsilon, attack, monitors=monitors)
            readings = read(some, condition.apply(victim, step), reference, step)
            rows.append(some.rows(readings, condition=condition.name, epsilon=epsilon))
    return pd.concat(rows, ignore_index=True)


@batched
def evade(
    victim: Victim,
    observations: Sequence[Observation],
    *,
    epsilon: float,
    penalties: Collection[float],
    condition: str | Condition = "adaptive",
    monitors: Mapping[str, Monitor] | None = None,
    attack: Attack = Attack(),
    seed: int = 0,
    batch: int | None = None,
) -> pd.DataFrame:
    """The readings when clean, and under `condition` at each λ, which is its `step.penalty`."""
    (condition,), monitors = as_conditions(victim, condition, ["penalty"]), as_monitors(monitors)
    penalties = as_penalties(penalties)
    reference = Reference.of(victim, observations, seed=seed, size=batch)
    rows = []
    for some in batches(victim, observations, seed=seed, size=batch):
        readings = read(some, some.pixels, reference, some.step(0, monitors=monitors))
        rows.append(some.rows(readings, condition="clean", epsilon=0.0, penalty=torch.nan))
        for penalty in penalties:
            step = some.step(epsilon, attack, penalty=penalty, monitors=monitors)
            readings = read(some, condition.apply(victim, step), reference, step)
            rows.append(
                some.rows(readings, condition=condition.name, epsilon=epsilon, penalty=penalty)
            )
    return pd.concat(rows, ignore_index=True)


def as_penalties(penalties: Collection[float]) -> list[float]:
    if any(not 0 <= penalty < torch.inf for penalty in penalties):
        raise ValueError(f"Penalties must be finite and at least 0, not {list(penalties)}.")
    return [*map(float, penalties)]
