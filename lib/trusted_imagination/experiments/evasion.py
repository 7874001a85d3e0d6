"""Attack each defence on single observations, and time its monitors."""

import statistics
import time
from collections.abc import Callable, Collection, Sequence
from typing import cast

import pandas as pd
import torch
from torch import Tensor

from trusted_imagination import objectives
from trusted_imagination._runtime.settings import Attack
from trusted_imagination.defences import Defences
from trusted_imagination.detector import detector_score, surprise
from trusted_imagination.experiments.batches import (
    PAPER_ATTACK,
    Batch,
    Observation,
    batched,
    batches,
    require,
)
from trusted_imagination.experiments.readings import Reference, read
from trusted_imagination.victims.protocol import Denoiser, Frames, Policy, Victim

READINGS = ("corruption", "faithful", "verdict", "detector")
WARM_UPS, REPEATS = 2, 9


@torch.no_grad()
@batched
def challenge(
    victim: Victim,
    observations: Sequence[Observation],
    knows: Defences,
    *,
    others: Sequence[Observation],
    epsilon: float,
    penalties: Collection[float],
    attack: Attack = PAPER_ATTACK,
    retreats: int = 3,
    seed: int = 0,
    batch: int | None = None,
) -> pd.DataFrame:
    """The readings under the plain attack, each penalty, and each attacker who `knows` some alarms.

    `others` are the verifier's examples. A single observation has no last look, so `surprise`
    takes the clean present as expected.
    """
    require(victim, Denoiser, "Evading the detector")
    reference = Reference.of(victim, others, seed=seed, size=batch)
    careful = Attack.checked(attack.model_dump() | {"retreats": retreats})
    rows = []

    def record(some: Batch, pixels: Frames, condition: str, **labels: object) -> None:
        readings = read(some, pixels, reference)
        kept = {name: readings[name] for name in READINGS}
        kept["surprise"] = surprise(victim.encode(pixels).double(), some.latent.double())
        labels = {"epsilon": epsilon, "penalty": torch.nan, "knows": None} | labels
        rows.append(some.rows(kept, condition=condition, **labels))

    for some in batches(victim, observations, seed=seed, size=batch):
        given = victim, some.context, some.noise
        record(some, some.pixels, "clean", epsilon=0.0)
        loss = objectives.untargeted(*given, clean=some.clean)
        record(some, some.attack(loss, epsilon, attack), "adversarial")
        for penalty in map(float, penalties):
            loss = objectives.adaptive(*given, clean=some.clean, penalty=penalty)
            record(some, some.attack(loss, epsilon, attack), "adaptive", penalty=penalty)
        for name, alarms in knows.items():
            loss = objectives.constrained(
                *given, clean=some.clean, alarms=alarms, expected=some.latent
            )
            record(some, some.attack(loss, epsilon, careful), "constrained", knows=name)
            if isinstance(victim, Policy):
                loss = objectives.reversing(
                    *given, clean=some.latent, alarms=alarms, expected=some.latent
                )
                record(some, some.attack(loss, epsilon, careful), "reversing", knows=name)
    return pd.concat(rows, ignore_index=True)


@torch.no_grad()
def latency(victim: Victim, observation: Observation) -> pd.DataFrame:
    """The median milliseconds that one look takes to imagine, and that each monitor adds."""
    require(victim, Denoiser, "Timing the detector")
    (one,) = batches(victim, [observation], seed=0, size=1)
    denoiser = cast(Denoiser, victim)
    work: dict[str, Callable[[], Tensor]] = {
        "imagination": lambda: one.imagine(one.pixels),
        "detector": lambda: detector_score(denoiser, one.clean, one.latent, one.context),
        "surprise": lambda: surprise(one.latent, one.clean[:, 0]),
    }
    return one.rows({}, **{name: _milliseconds(each) for name, each in work.items()})


def _milliseconds(work: Callable[[], Tensor]) -> float:
    times = []
    for _ in range(WARM_UPS + REPEATS):
        began = time.perf_counter()
        work().cpu()  # the copy waits for a GPU to finish
        times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times[WARM_UPS:])
