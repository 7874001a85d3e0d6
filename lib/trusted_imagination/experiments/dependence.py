"""What depends on what inside a victim, by gradient and by intervention: Table 2, Section 5.2."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from trusted_imagination import attacks, objectives
from trusted_imagination.experiments.batches import (
    Batch,
    Observation,
    batched,
    batches,
    far_apart,
    paired_batches,
    require,
)
from trusted_imagination.experiments.readings import Readings
from trusted_imagination.victims.protocol import (
    Chunk,
    Decoder,
    Denoiser,
    Frames,
    Imagined,
    PerExample,
    Planner,
    Policy,
    Victim,
)

NUDGE = 1e-3  # a quarter of a grey level: small, yet above a GPU's rounding
Batched = Float[Tensor, "batch ..."]


@torch.no_grad()
@batched
def dependence(
    victim: Victim, observations: Sequence[Observation], *, seed: int = 0, batch: int | None = None
) -> pd.DataFrame:
    """Does the imagination have a true gradient in the pixels, and do the actions read it?

    A victim that does not act gets NaN for the second question.
    """
    abilities = {
        kind.__name__.lower(): isinstance(victim, kind) for kind in (Denoiser, Decoder, Planner)
    }
    rows = [
        some.rows(
            _differentiability(some) | _reliance(some, other.clean),
            shape="×".join(map(str, some.clean.shape[1:])),
            **abilities,
        )
        for some, other in paired_batches(victim, far_apart(observations), seed=seed, size=batch)
    ]
    return pd.concat(rows, ignore_index=True)


@torch.no_grad()
@batched
def coupling(
    victim: Victim,
    observations: Sequence[Observation],
    *,
    epsilon: float,
    seed: int = 0,
    batch: int | None = None,
) -> pd.DataFrame:
    """How far the attacks on the imagination and on the actions agree on their first step.

    Both losses are flat at the clean frame, so the gradients are taken at the attack's start.
    """
    require(victim, Policy, "Gradient coupling")
    rows = []
    for some in batches(victim, observations, seed=seed, size=batch):
        start, known = some.frames("random", epsilon), (some.context, some.noise)
        imagination = _gradient(objectives.untargeted(victim, *known, clean=some.clean), start)
        action = _gradient(objectives.direct(victim, some.step(epsilon)), start)
        signs = (imagination.sign() * action.sign()).flatten(1)
        readings = {
            "cosine": _cosine(imagination, action),
            "sign_agreement": (signs > 0).sum(dim=1) / (signs != 0).sum(dim=1),
            "mirrored_cosine": _cosine(imagination, action.flip(-1)),
        }
        rows.append(some.rows(readings, epsilon=epsilon))
    return pd.concat(rows, ignore_index=True)


def _differentiability(batch: Batch) -> Readings:
    def projection(pixels: Frames) -> PerExample:  # random, so that every value counts
        return ((batch.imagine(pixels).double() - batch.clean) * batch.renoise).flatten(1).sum(1)

    gradient = _gradient(projection, batch.pixels)
    with _without_estimator(batch.victim):
        exact = _gradient(projection, batch.pixels)
    up, down = ((batch.pixels + step * gradient.sign()).clamp(0, 1) for step in (NUDGE, -NUDGE))
    predicted = (gradient * (up - down)).flatten(1).sum(dim=1)
    return {
        "gradient": gradient.flatten(1).double().norm(dim=1),
        "exact_gradient": exact.flatten(1).double().norm(dim=1),
        "slope_ratio": (projection(up) - projection(down)) / predicted,
    }


def _reliance(batch: Batch, other: Imagined) -> Readings:
    names = ("action_gradient", "blank_change", "swapped_change")
    if not isinstance(batch.victim, Policy):
        return dict.fromkeys(names, torch.full_like(batch.context.proprio[:, 0], torch.nan))
    usual = _act(batch, batch.clean)
    gradient = _gradient(lambda future: _act(batch, future).flatten(1).sum(dim=1), batch.clean)
    changes = [
        (_act(batch, future) - usual.double()).abs().flatten(1).mean(dim=1)
        for future in (torch.zeros_like(other), other)
    ]
    return dict(zip(names, [gradient.flatten(1).double().norm(dim=1), *changes], strict=True))


def _act(batch: Batch, imagined: Imagined) -> Chunk:
    return cast(Policy, batch.victim).execute(batch.latent, imagined, batch.context)


def _gradient(function: Callable[[Batched], PerExample], point: Batched) -> Batched:
    return attacks.value_and_gradient(function, point)[1]


def _cosine(one: Batched, other: Batched) -> PerExample:
    """NaN where either is zero. torch's own would call a tiny gradient orthogonal."""
    one, other = (x.flatten(1).double() for x in (one, other))
    return (one * other).sum(dim=1) / (one.norm(dim=1) * other.norm(dim=1))


@contextlib.contextmanager
def _without_estimator(victim: Any) -> Iterator[None]:
    """Turn off the straight-through gradient of a victim that has one."""
    if not getattr(victim, "straight_through", False):
        yield
        return
    # A defended victim passes the setting on, and the one inside may have had it off.
    before = {x: x.straight_through for x in victim.modules() if hasattr(x, "straight_through")}
    victim.straight_through = False
    try:
        yield
    finally:
        for each, value in before.items():
            each.straight_through = value
