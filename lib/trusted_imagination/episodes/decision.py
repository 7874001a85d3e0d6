"""The attacker and the victim together, for one step, as a function of tensors."""

from typing import NamedTuple, cast

import torch
from jaxtyping import Float
from torch import Tensor

from trusted_imagination import attacks, mpc, objectives
from trusted_imagination.conditions import CONDITIONS
from trusted_imagination.detector import monitor
from trusted_imagination.episodes.records import Treatment
from trusted_imagination.metrics import corruption
from trusted_imagination.victims.protocol import (
    Chunk,
    Context,
    Frames,
    Imagined,
    Latent,
    PerExample,
    Planner,
    Policy,
    Victim,
)


class Outcome(NamedTuple):
    actions: Chunk
    corruption: PerExample
    detector: PerExample  # a monitor that does not apply gives NaN
    surprise: PerExample
    imagined: Imagined  # the future that execution relied on
    attacked: Frames


@torch.no_grad()
def decide(
    victim: Victim,
    treatment: Treatment,
    pixels: Frames,
    direction: Frames,
    action_noise: Float[Tensor, "batch candidate steps 7"],
    noise: Imagined,
    recalled: Imagined,
    *known: Tensor,
) -> Outcome:
    """One step under a treatment.

    `direction` is the attack's start or, where nothing is fitted here, the perturbation over ε.
    `recalled` is the last look's imagination (NaN at first), or for `swapped` another episode's.
    A planner is attacked, and its corruption measured, on one proposal from the clean frame.
    """
    policy, context = cast(Policy, victim), Context(*known)
    condition = CONDITIONS[treatment.condition]
    latent = seen = victim.encode(pixels)
    foresees = victim.next_look is not None and recalled[:, 0].shape == latent.shape
    expected = recalled[:, victim.next_look] if foresees else None
    swapped = treatment.condition == "swapped"
    attacked, damage, probe = pixels, torch.zeros_like(context.proprio[:, 0]), context
    if condition.stages or swapped:
        if isinstance(victim, Planner):
            probe = context._replace(actions=victim.propose(latent, context, action_noise)[:, 0])
        clean = victim.imagine(latent, probe, noise)
    if swapped:
        nothing = torch.full_like(damage, torch.nan)
        actions = policy.execute(latent, recalled, probe)
        return Outcome(actions, corruption(recalled, clean), nothing, nothing, recalled, pixels)
    if condition.stages:
        if treatment.attack and not treatment.surrogate:
            loss = _loss(victim, treatment, latent, probe, noise, clean, expected)
            settings = treatment.attack.model_dump()
            attacked = attacks.pgd(
                loss, pixels, epsilon=treatment.epsilon, draw=direction, **settings
            )
        else:
            direction = direction.sign() if condition.perturbation == "sign" else direction
            attacked = attacks.perturb(pixels, direction, epsilon=treatment.epsilon)
        seen = victim.encode(attacked)
        damage = corruption(victim.imagine(seen, probe, noise), clean)

    sight = mpc.Sight(*(seen if x in condition.stages else latent for x in mpc.Sight._fields))
    if isinstance(victim, Planner):
        worst = treatment.condition == "worst"
        plan = mpc.plan(victim, sight, context, action_noise=action_noise, noise=noise, worst=worst)
    else:
        plan = mpc.react(policy, sight, context, noise=noise)
    context = context._replace(actions=plan.candidate)
    scores = monitor(victim, plan.imagined, sight.imagination, context, expected)
    return Outcome(plan.actions, damage, **scores, imagined=plan.imagined, attacked=attacked)


def _loss(
    victim: Victim,
    treatment: Treatment,
    latent: Latent,
    context: Context,
    noise: Imagined,
    clean: Imagined,
    expected: Latent | None,
) -> objectives.Loss:
    given = victim, context, noise
    match CONDITIONS[treatment.condition].perturbation:
        case "overlap":
            return objectives.overlap(*given, clean=clean)
        case "encoder":
            return objectives.encoder_only(victim, clean=latent)
        case "direct":
            return objectives.direct(
                *given, clean=cast(Policy, victim).execute(latent, clean, context)
            )
        case "adaptive":
            return objectives.adaptive(*given, clean=clean, penalty=cast(float, treatment.penalty))
        case "constrained":
            return objectives.constrained(
                *given, clean=clean, alarms=treatment.evades, expected=expected
            )
        case "reversing":
            return objectives.reversing(
                *given, clean=latent, alarms=treatment.evades, expected=expected
            )
    return objectives.untargeted(*given, clean=clean)
