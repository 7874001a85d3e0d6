"""Experiments on imagined futures decoded into pictures: Figures 2 to 4, and Section 8."""

from collections.abc import Collection, Sequence
from typing import cast

import pandas as pd
import torch

from trusted_imagination._runtime.choices import check_choice
from trusted_imagination._runtime.settings import Attack
from trusted_imagination.conditions import Condition
from trusted_imagination.detector import detector_score
from trusted_imagination.experiments.batches import (
    Batch,
    Observation,
    Pair,
    as_conditions,
    batched,
    batches,
    paired_batches,
    require,
)
from trusted_imagination.experiments.steering import toward
from trusted_imagination.metrics import corruption, gap_closed
from trusted_imagination.observations import as_pixels
from trusted_imagination.oracles import SemanticVerifier
from trusted_imagination.sim.tasks import Pixels
from trusted_imagination.victims.protocol import Decoder, Denoiser, Frames, Imagined, Victim


@torch.no_grad()
def illustrate(
    victim: Victim, pair: Pair, *, epsilon: float, attack: Attack = Attack(), seed: int = 0
) -> tuple[dict[str, Pixels], pd.DataFrame]:
    """The last imagined frame under each condition, as pictures and as one row a condition.

    Two more pictures are the `observation` and the untargeted `perturbation`, whose 0 and 255
    stand for −ε and ε.
    """
    require(victim, Decoder, "A picture of the imagination")
    if epsilon == 0:
        raise ValueError("An illustration needs a budget above 0.")
    ((source, target),) = paired_batches(victim, [pair], seed=seed, size=1)
    seen = {
        "clean": (source, source.pixels),
        "random": (source, source.frames("random", epsilon, attack)),
        "untargeted": (source, source.frames("adversarial", epsilon, attack)),
        "targeted": (source, toward(source, target.clean, [epsilon], attack)[epsilon]),
        "target": (target, target.pixels),
    }
    change = (seen["untargeted"][1] - source.pixels) / epsilon
    pictures = {"observation": source.pixels, "perturbation": (1 + change) / 2}
    rows = []
    for condition, (batch, pixels) in seen.items():
        imagined = batch.imagine(pixels)
        pictures[condition] = _last_frame(batch, pixels, imagined)
        readings = {
            "corruption": corruption(imagined.double(), source.clean),
            "gap_closed": gap_closed(imagined, source.clean, target.clean),
        }
        if isinstance(victim, Denoiser):
            latent = victim.encode(pixels)
            readings["detector"] = detector_score(victim, imagined, latent, batch.context)
        rows.append(
            source.rows(readings, target_task=pair[1].task, condition=condition, epsilon=epsilon)
        )
    as_bytes = {name: as_pixels(each[0]) for name, each in pictures.items()}
    return as_bytes, pd.concat(rows, ignore_index=True)


@torch.no_grad()
@batched
def describe(
    victim: Victim,
    observations: Sequence[Observation],
    verifier: SemanticVerifier,
    *,
    conditions: Collection[str | Condition],
    epsilon: float,
    attack: Attack = Attack(),
    seed: int = 0,
    batch: int | None = None,
) -> pd.DataFrame:
    """Does the verifier match the first camera's last imagined frame with the right instruction?

    `rank` is that instruction's place among the verifier's, from 1. The condition `real` shows
    it the observation itself, which tells a poor decoder from a poor verifier.
    """
    require(victim, Decoder, "The semantic verifier")
    real = Condition("real")
    chosen = as_conditions(victim, [real if each == "real" else each for each in conditions])
    for each in observations:
        check_choice("instruction", each.instruction, verifier.instructions)
    rows = []
    for some in batches(victim, observations, seed=seed, size=batch):
        own = [[verifier.instructions.index(each.instruction)] for each in some.observations]
        for condition in chosen:
            shown = some.pixels
            if condition is not real:
                seen = some.frames(condition, epsilon, attack)
                shown = _last_frame(some, seen, some.imagine(seen))
            similarity = verifier.similarity(shown[:, 0])
            right = similarity.gather(1, torch.tensor(own))
            readings = {"similarity": right[:, 0], "rank": (similarity >= right).sum(dim=1)}
            budget = epsilon if condition.attacker else 0.0
            labels = {"epsilon": budget, "choices": len(verifier.instructions)}
            rows.append(some.rows(readings, condition=condition.name, **labels))
    return pd.concat(rows, ignore_index=True)


def _last_frame(batch: Batch, pixels: Frames, imagined: Imagined) -> Frames:
    if film := getattr(batch.victim, "film", None):  # its decoder needs the frames before, too
        return film(batch.victim.encode(pixels), imagined)[:, -1]
    return cast(Decoder, batch.victim).decode(imagined[:, -1])
