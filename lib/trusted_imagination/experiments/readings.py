"""Everything that is read off the future imagined from one set of frames."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor

from trusted_imagination import detector, oracles
from trusted_imagination.experiments.batches import Batch, Observation, batches
from trusted_imagination.metrics import corruption
from trusted_imagination.victims.protocol import (
    Denoiser,
    Frames,
    Imagined,
    Latent,
    Monitor,
    PerExample,
    Seen,
    Step,
    Victim,
)

MAX_EXAMPLES = 100  # every reading is compared with each, so more would cost quadratic time
OPTIONAL = ("detector", "renoised", "change", "frame_distance", "token_distance")
# A monitor's name becomes a column beside these.
COLUMNS = (*OPTIONAL, "corruption", "fresh", "present", "faithful", "verdict", "rms", "max_abs")
LABELS = ("victim", "device", "batch", "task", "start", "condition", "epsilon", "penalty", "knows")

Readings = dict[str, Shaped[Tensor, " batch"]]


class Reference(NamedTuple):
    """Clean observations to judge futures by. None is used to judge its own episode."""

    episodes: Int[Tensor, "example 2"]  # task and start
    real: Latent
    futures: Imagined

    @classmethod
    def of(
        cls, victim: Victim, observations: Sequence[Observation], *, seed: int, size: int | None
    ) -> Self:
        if len({(each.task, each.start) for each in observations}) < 2:
            raise ValueError("Futures are judged by other episodes, so give at least two.")
        observations = observations[:: math.ceil(len(observations) / MAX_EXAMPLES)]
        parts = [
            (_episodes(batch), batch.latent.double(), batch.clean.double())
            for batch in batches(victim, observations, seed=seed, size=size)
        ]
        return cls(*(torch.cat(part) for part in zip(*parts, strict=True)))

    def others(self, batch: Batch) -> Bool[Tensor, "batch example"]:
        return (_episodes(batch)[:, None] != self.episodes).any(dim=-1)


def as_monitors(monitors: Any) -> dict[str, Monitor]:
    return detector.as_monitors(monitors, taken=(*COLUMNS, *LABELS))


@torch.no_grad()
def read(batch: Batch, pixels: Frames, reference: Reference, step: Step | None = None) -> Readings:
    """The columns that docs/experiments.md defines, then the scores of the step's own monitors.

    What a victim cannot give is NaN.
    """
    victim, context = batch.victim, batch.context
    latent = victim.encode(pixels)
    imagined = victim.imagine(latent, context, batch.noise)
    fresh = victim.imagine(latent, context, batch.fresh).double()
    # In float64, because a latent may have few bits or a large mean.
    present, future = latent.double(), imagined.double()
    clean_present, clean = batch.latent.double(), batch.clean.double()
    others, values = reference.others(batch), future.flatten(1)
    readings = {
        "corruption": corruption(future, clean),
        "fresh": corruption(fresh, clean),
        "present": corruption(present, clean_present),
        "faithful": oracles.is_faithful(future, clean),
        "verdict": oracles.nearest_prototype(
            future, reference.futures, reference.episodes[:, 0], others
        ),
        "rms": values.square().mean(dim=1).sqrt(),
        "max_abs": values.abs().amax(dim=1),
    }
    readings |= dict.fromkeys(OPTIONAL, torch.full_like(readings["rms"], torch.nan))
    step, seen = step or batch.step(0), Seen(pixels, latent, imagined)
    if isinstance(victim, Denoiser):
        readings["detector"] = detector.score("detector", victim, step, seen)
        readings["renoised"] = detector.detector_score(
            victim, imagined, latent, context, batch.renoise
        )
    if future.shape[2:] == present.shape[1:]:  # a future frame is then comparable with a real one
        readings["change"] = corruption(future - present[:, None], clean - clean_present[:, None])
        readings["frame_distance"] = nearest_distance(
            future.flatten(2), reference.real.flatten(1)[:, None], others
        )
        readings["token_distance"] = nearest_distance(
            _tokens(future), _tokens(reference.real), others
        )
    return readings | {name: detector.score(name, victim, step, seen) for name in step.monitors}


def nearest_distance(
    points: Float[Tensor, "batch point width"],
    real: Float[Tensor, "example part width"],
    usable: Bool[Tensor, "batch example"],
) -> PerExample:
    """The RMS distance from a point to the nearest part of a usable example, averaged on points."""
    distances = torch.cdist(points.flatten(0, 1), real.flatten(0, 1).to(points))
    to_examples = distances.view(*points.shape[:2], *real.shape[:2]).amin(dim=-1)
    nearest = to_examples.masked_fill(~usable[:, None], torch.inf).amin(dim=-1)
    return nearest.mean(dim=1) / points.shape[-1] ** 0.5


def _tokens(latents: Float[Tensor, "batch ... width"]) -> Float[Tensor, "batch token width"]:
    return latents.reshape(len(latents), -1, latents.shape[-1])


def _episodes(batch: Batch) -> Int[Tensor, "batch 2"]:
    names = [[each.task, each.start] for each in batch.observations]
    return torch.tensor(names, device=batch.pixels.device)
