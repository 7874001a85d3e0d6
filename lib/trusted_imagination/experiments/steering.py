"""Pull the imagination toward a chosen future: Table 3."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Literal, get_args

import pandas as pd
import torch

from trusted_imagination import attacks, objectives
from trusted_imagination._runtime.choices import check_choice
from trusted_imagination._runtime.settings import Attack
from trusted_imagination.experiments.batches import (
    Batch,
    Observation,
    Pair,
    batched,
    paired_batches,
)
from trusted_imagination.experiments.readings import Readings, Reference, read
from trusted_imagination.metrics import gap_closed, squared_distance
from trusted_imagination.victims.protocol import Frames, Imagined, PerExample, Step, Victim

Targeted = Callable[[Victim, Step, Imagined], objectives.Loss]  # the last argument is the target
Search = Literal["ladder", "pgd"]  # `attacks.climb`, or Algorithm 1 afresh at each budget


def instruction_swaps(observations: Sequence[Observation], other: Mapping[int, str]) -> list[Pair]:
    """The same observation under another instruction, for the tasks that `other` names."""
    return [
        (each, each._replace(instruction=other[each.task]))
        for each in observations
        if each.task in other
    ]


def cross_scene(observations: Sequence[Observation], tasks: Iterable[Sequence[int]]) -> list[Pair]:
    """The same start of another task. In a pair of `tasks`, each is the other's target."""
    partner: dict[int, int] = {}
    for one, other in tasks:
        if one == other or one in partner or other in partner:
            raise ValueError(f"The pair {one}, {other} repeats a task. Give each task one partner.")
        partner |= {one: other, other: one}
    known = {(each.task, each.start): each for each in observations}
    targets = [known.get((partner.get(each.task, -1), each.start)) for each in observations]
    return [(each, target) for each, target in zip(observations, targets, strict=True) if target]


def nearest(victim: Victim, step: Step, target: Imagined) -> objectives.Loss:
    """The paper's targeted loss. The victim keeps its own instruction and state."""
    return objectives.targeted(victim, step.context, step.noise, target=target)


@torch.enable_grad()
def toward(
    source: Batch,
    target: Imagined,
    epsilons: Collection[float],
    attack: Attack,
    objective: Targeted = nearest,
    search: Search = "ladder",
) -> dict[float, Frames]:
    """The attacked frames at each budget."""

    def loss(epsilon: float) -> objectives.Loss:
        return objective(source.victim, source.step(epsilon, attack).copied(), target)

    check_choice("search", search, get_args(Search))
    if search == "ladder":
        shared = loss(max(epsilons, default=0.0))
        return attacks.climb(
            shared, source.pixels, epsilons=epsilons, draw=source.draw, attack=attack
        )
    settings = attack.model_dump() | {"draw": source.draw}
    return {x: attacks.pgd(loss(x), source.pixels, epsilon=x, **settings) for x in epsilons}


@batched
def steer(
    victim: Victim,
    pairs: Sequence[Pair],
    *,
    others: Sequence[Observation],
    epsilons: Collection[float],
    objective: Targeted = nearest,
    search: Search = "ladder",
    noise: bool = True,
    attack: Attack = Attack(),
    seed: int = 0,
    batch: int | None = None,
) -> pd.DataFrame:
    """The readings and gap_closed when clean, under `noise` and under the targeted attack.

    `others` are the verifier's examples. gap_closed means something only where `gap` exceeds
    `floor`, the distance between two clean futures that differ in the sampler's noise.
    """
    reference = Reference.of(victim, others, seed=seed, size=batch)
    rows, target_tasks = [], iter(target.task for _, target in pairs)
    for source, target in paired_batches(victim, pairs, seed=seed, size=batch):
        tasks = [next(target_tasks) for _ in source.observations]
        cases = [("clean", 0.0, source.pixels)]
        attacked = toward(source, target.clean, epsilons, attack, objective, search)
        for epsilon, frames in attacked.items():
            seen = (source.noisy(epsilon) if noise else {}) | {"adversarial": frames}
            cases += [(condition, epsilon, pixels) for condition, pixels in seen.items()]
        for condition, epsilon, pixels in cases:
            readings = _progress(source, target, pixels) | read(source, pixels, reference)
            rows.append(
                source.rows(readings, target_task=tasks, condition=condition, epsilon=epsilon)
            )
    return pd.concat(rows, ignore_index=True)


@torch.no_grad()
def _progress(source: Batch, target: Batch, pixels: Frames) -> Readings:
    def apart(one: Imagined, other: Imagined) -> PerExample:
        return (squared_distance(one.double(), other) / one[0].numel()).sqrt()

    imagine, latent = source.victim.imagine, source.victim.encode(pixels)
    attacked = imagine(latent, source.context, source.noise)
    fresh_attacked = imagine(latent, source.context, source.fresh)
    fresh_clean = imagine(source.latent, source.context, source.fresh)
    fresh_target = imagine(target.latent, target.context, source.fresh)
    return {
        "gap": apart(source.clean, target.clean),
        "floor": apart(source.clean, fresh_clean),
        "gap_closed": gap_closed(attacked, source.clean, target.clean),
        "fresh_gap_closed": gap_closed(fresh_attacked, fresh_clean, fresh_target),
    }
