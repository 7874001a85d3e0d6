"""Attack each defence on single observations, and time its monitors."""

import statistics
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from trusted_imagination import detector
from trusted_imagination._runtime.choices import check_choice
from trusted_imagination._runtime.settings import Attack
from trusted_imagination.conditions import CONDITIONS
from trusted_imagination.defences import Defences
from trusted_imagination.experiments.batches import Batch, Observation, batched, batches, require
from trusted_imagination.experiments.readings import Reference, as_monitors, read
from trusted_imagination.experiments.untargeted import as_penalties
from trusted_imagination.victims.protocol import Denoiser, Monitor, Policy, Seen, Victim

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
    monitors: Mapping[str, Monitor] | None = None,
    attack: Attack = Attack(),
    retreats: int = 3,
    seed: int = 0,
    batch: int | None = None,
) -> pd.DataFrame:
    """The readings under the plain attack, each penalty, and each attacker who `knows` some alarms.

    `others` are the verifier's examples. No decision precedes a single observation, so `surprise`
    measures from the clean present. An alarm may name one of `monitors`.
    """
    monitors = as_monitors(monitors)
    watched = {alarm.monitor for alarms in knows.values() for alarm in alarms}
    for name in watched:
        check_choice("monitor", name, [*detector.MONITORS, *monitors])
    penalties = as_penalties(penalties)
    if penalties or "detector" in watched:
        require(victim, Denoiser, "Evading the detector")
    reference = Reference.of(victim, others, seed=seed, size=batch)
    careful = Attack.checked(attack.model_dump() | {"retreats": retreats})
    evaders = ["constrained", "reversing"] if isinstance(victim, Policy) else ["constrained"]
    rows = []

    def record(some: Batch, condition: str, who: str | None = None, **settings: Any) -> None:
        step = some.step(epsilon, attack, monitors=monitors)._replace(**settings)
        pixels = CONDITIONS[condition].apply(victim, step)
        readings = read(some, pixels, reference, step)
        kept = {name: readings[name] for name in READINGS}
        kept["surprise"] = detector.surprise(victim.encode(pixels).double(), some.latent)
        kept |= {name: readings[name] for name in monitors}
        labels = {"epsilon": step.epsilon, "penalty": settings.get("penalty", torch.nan)}
        rows.append(some.rows(kept, condition=condition, **labels, knows=who))

    for some in batches(victim, observations, seed=seed, size=batch):
        record(some, "clean", epsilon=0.0)
        record(some, "adversarial")
        for penalty in penalties:
            record(some, "adaptive", penalty=penalty)
        for who, alarms in knows.items():
            for condition in evaders:
                record(some, condition, who, attack=careful, evades=alarms)
    return pd.concat(rows, ignore_index=True)


@torch.no_grad()
def latency(victim: Victim, observation: Observation) -> pd.DataFrame:
    """The median milliseconds that imagining one future takes, and that each monitor adds."""
    require(victim, Denoiser, "Timing the detector")
    (one,) = batches(victim, [observation], seed=0, size=1)
    step = one.step(0)._replace(expected=one.clean[:, 0])
    seen = Seen(one.pixels, one.latent, one.clean)
    work: dict[str, Callable[[], Tensor]] = {"imagination": lambda: one.imagine(one.pixels)}
    work |= {name: partial(each, victim, step, seen) for name, each in detector.MONITORS.items()}
    return one.rows({}, **{name: _milliseconds(each) for name, each in work.items()})


def _milliseconds(work: Callable[[], Tensor]) -> float:
    times = []
    for _ in range(WARM_UPS + REPEATS):
        began = time.perf_counter()
        work().cpu()  # the copy waits for a GPU to finish
        times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times[WARM_UPS:])
