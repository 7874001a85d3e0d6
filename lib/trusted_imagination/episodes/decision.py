"""The attacker, the victim and the monitors, for one decision, as a function of tensors."""

from collections.abc import Mapping
from typing import NamedTuple, cast

import torch
from jaxtyping import Float, Int
from torch import Tensor

from trusted_imagination import attacks, detector, mpc
from trusted_imagination._runtime.settings import Attack
from trusted_imagination.conditions import Condition
from trusted_imagination.episodes.records import Treatment
from trusted_imagination.metrics import corruption
from trusted_imagination.victims.protocol import (
    Chunk,
    Context,
    Frames,
    Imagined,
    Monitor,
    PerExample,
    Planner,
    Policy,
    Seen,
    Step,
    Victim,
)


class Inputs(NamedTuple):
    pixels: Frames
    draw: Frames  # or in its place a pattern, a surrogate's δ over ε, or a faulty camera's frames
    action_noise: Float[Tensor, "batch candidate steps 7"]
    noise: Imagined
    recalled: Imagined  # the last decision's imagination (NaN at first), or another episode's
    number: Int[Tensor, " batch"]
    previous: Frames
    context: Context


class Outcome(NamedTuple):
    actions: Chunk
    corruption: PerExample
    scores: dict[str, PerExample]  # of the monitors that apply
    imagined: Imagined  # the future that execution relied on
    attacked: Frames


@torch.no_grad()
def decide(
    victim: Victim,
    condition: Condition,
    treatment: Treatment,
    monitors: Mapping[str, Monitor],
    inputs: Inputs,
) -> Outcome:
    """A planner is attacked, and its corruption measured, on one proposal from the clean frames."""
    pixels, draw, action_noise, noise, recalled, number, previous, context = inputs
    latent = changed = victim.encode(pixels)
    predicts = victim.next_look is not None and recalled[:, 0].shape == latent.shape
    plans = isinstance(victim, Planner)
    proposed, clean = context, recalled  # the clean future is imagined only if something reads it
    if condition.stages or condition.swapped or monitors or not plans:
        if isinstance(victim, Planner):
            proposed = context._replace(actions=victim.propose(latent, context, action_noise)[:, 0])
        clean = victim.imagine(latent, proposed, noise)
    step = Step(
        *(number, pixels, proposed, noise, clean, treatment.epsilon, draw, previous, latent),
        expected=recalled[:, victim.next_look] if predicts else None,
        attack=treatment.attack or Attack(),
        penalty=treatment.penalty,
        evades=treatment.evades,
        monitors=monitors,
    )

    attacked, future, damage = pixels, clean, torch.zeros_like(context.proprio[:, 0])
    if condition.stages:
        if condition.camera:
            attacked = draw
        elif treatment.surrogate:
            attacked = attacks.perturb(pixels, draw, epsilon=treatment.epsilon)
        else:
            attacked = condition.apply(victim, step)
        changed = victim.encode(attacked)
        future = victim.imagine(changed, proposed, noise)
        damage = corruption(future, clean)
    elif condition.swapped:
        damage = corruption(recalled, clean)

    sight = mpc.Sight(*(changed if x in condition.stages else latent for x in mpc.Sight._fields))
    if isinstance(victim, Planner) and not condition.swapped:
        draws = {"action_noise": action_noise, "noise": noise}
        plan = mpc.plan(victim, sight, context, **draws, ranking=condition.ranking)
    else:  # the future to act on is already known
        future = future if "imagination" in condition.stages else clean
        future = recalled if condition.swapped else future
        actions = cast(Policy, victim).execute(sight.vision, future, proposed)
        plan = mpc.Plan(actions, proposed.actions, future)

    step = step._replace(context=context._replace(actions=plan.candidate))
    shown = attacked if "imagination" in condition.stages else pixels
    seen = Seen(shown, sight.imagination, plan.imagined)
    names = [*([] if condition.swapped else detector.applicable(victim, step)), *monitors]
    scores = {name: detector.score(name, victim, step, seen) for name in names}
    return Outcome(plan.actions, damage, scores, plan.imagined, attacked)
