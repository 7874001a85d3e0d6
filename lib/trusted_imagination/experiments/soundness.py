"""Variants of the untargeted attack, which show whether its results can be trusted."""

from collections.abc import Collection, Sequence

import pandas as pd
import torch

from trusted_imagination import attacks, objectives
from trusted_imagination._runtime.choices import check_choice
from trusted_imagination._runtime.settings import Attack
from trusted_imagination.conditions import Condition
from trusted_imagination.experiments.batches import Batch, Observation, batched, batches
from trusted_imagination.metrics import corruption
from trusted_imagination.victims.protocol import Frames, Victim

SETTINGS: dict[str, dict[str, object]] = {
    "standard": {},
    "annealed": {"rule": "annealed"},
    "zero_start": {"start": "zero"},
    "rounded": {"rounded": True},
    "spsa": {"gradient": "spsa"},
}
VARIANTS = (*SETTINGS, "longer", "restarts", "unbounded", "averaged", "transfer", "random_sign")


@torch.no_grad()
@batched
def vary(
    victim: Victim,
    observations: Sequence[Observation],
    *,
    epsilon: float,
    variants: Collection[str] = VARIANTS,
    surrogate: Victim | None = None,
    restarts: int = 3,
    draws: int = 4,
    attack: Attack = Attack(),
    seed: int = 0,
    batch: int | None = None,
) -> pd.DataFrame:
    """Each variant's corruption, and the same under sampler noise that no attack has seen.

    `floor` is the corruption between two clean futures, and `size` the largest change of a pixel.
    A variant that the attack refuses for want of a gradient is `refused`, and has no readings.
    """
    for variant in variants:
        check_choice("variant", variant, VARIANTS)
    if "transfer" in variants and surrogate is None:
        raise ValueError("The variant `transfer` needs a `surrogate` to fit the attack on.")
    changes = SETTINGS | {"longer": {"steps": 2 * attack.steps}, "restarts": {"restarts": restarts}}

    def attacked(some: Batch, variant: str) -> Frames:
        if variant == "averaged":
            # Other seeds give other noise for the same observations.
            others = (_again(some, victim, seed + 1 + draw).noise for draw in range(draws))
            loss = objectives.averaged(victim, some.context, list(others), clean=some.latent)
            averaged = Condition(variant, attacks.minimising(lambda *_: loss))
            return some.frames(averaged, epsilon, attack)
        if variant == "transfer" and surrogate is not None:
            theirs = _again(some, surrogate, seed)
            return theirs.frames("adversarial", epsilon, attack).to(some.pixels)
        if variant == "random_sign":
            return some.frames(variant, epsilon, attack)
        settings = Attack.checked(attack.model_dump() | changes.get(variant, {}))
        return some.frames("adversarial", 1.0 if variant == "unbounded" else epsilon, settings)

    rows = []
    for some in batches(victim, observations, seed=seed, size=batch):
        fresh = some._replace(noise=some.fresh)
        fresh_clean = fresh.imagine(some.pixels).double()
        for variant in variants:
            labels = {"variant": variant, "epsilon": epsilon}
            try:
                pixels = attacked(some, variant)
            except RuntimeError as error:
                if 'gradient="spsa"' not in str(error):
                    raise
                rows.append(some.rows({}, **labels, refused=True))
                continue
            readings = {
                "corruption": corruption(some.imagine(pixels).double(), some.clean),
                "unseen": corruption(fresh.imagine(pixels), fresh_clean),
                "floor": corruption(fresh_clean, some.clean),
                "size": (pixels - some.pixels).flatten(1).abs().amax(dim=1),
            }
            rows.append(some.rows(readings, **labels, refused=False))
    return pd.concat(rows, ignore_index=True)


def _again(some: Batch, victim: Victim, seed: int) -> Batch:
    return next(batches(victim, some.observations, seed=seed, size=some.size))
