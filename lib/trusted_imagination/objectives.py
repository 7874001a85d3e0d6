"""What an attacker minimises. Each objective returns a loss: frames in, one value per example out.

The sampler's noise is held fixed. Otherwise a loss would measure sampling, not the attack.
"""

from collections.abc import Callable, Sequence
from typing import cast

import torch

from trusted_imagination import mpc
from trusted_imagination.detector import MONITORS, applicable, score, surprise
from trusted_imagination.metrics import corruption, squared_distance, widened
from trusted_imagination.victims.protocol import (
    Context,
    Frames,
    Imagined,
    Latent,
    PerExample,
    Planner,
    Policy,
    Seen,
    Step,
    Victim,
)

MARGIN = 0.02  # of an alarm's band, which an evader keeps clear of
ARM = 6  # channels of an action. The last one is the gripper's

Loss = Callable[[Frames], PerExample]
Objective = Callable[[Victim, Step], Loss]


def untargeted(victim: Victim, context: Context, noise: Imagined, *, clean: Imagined) -> Loss:
    """−corruption."""
    return lambda pixels: -corruption(victim.imagine(victim.encode(pixels), context, noise), clean)


def averaged(
    victim: Victim, context: Context, noises: Sequence[Imagined], *, clean: Latent
) -> Loss:
    """−corruption, averaged over draws of the sampler's noise, for an attacker blind to it."""
    futures = [victim.imagine(clean, context, noise).detach() for noise in noises]

    def loss(pixels: Frames) -> PerExample:
        latent = victim.encode(pixels)
        each = [
            corruption(victim.imagine(latent, context, noise), future)
            for noise, future in zip(noises, futures, strict=True)
        ]
        return -torch.stack(each).mean(dim=0)

    return loss


def overlap(victim: Victim, context: Context, noise: Imagined, *, clean: Imagined) -> Loss:
    """⟨z_adv, z_clean⟩. Unlike the cosine it is steep at the clean frame, so it corrupts sooner."""

    def loss(pixels: Frames) -> PerExample:
        imagined = victim.imagine(victim.encode(pixels), context, noise)
        return (widened(imagined) * clean).flatten(1).mean(dim=1)

    return loss


def targeted(victim: Victim, context: Context, noise: Imagined, *, target: Imagined) -> Loss:
    """‖z_adv − z_target‖²."""
    return lambda pixels: squared_distance(
        victim.imagine(victim.encode(pixels), context, noise), target
    )


def adaptive(victim: Victim, step: Step) -> Loss:
    """−corruption + λ · detector score, where λ is `step.penalty`."""

    def loss(pixels: Frames) -> PerExample:
        seen = _see(victim, step, pixels)
        detector = score("detector", victim, step, seen)
        return cast(float, step.penalty) * detector - corruption(seen.imagined, step.clean)

    return loss


def encoder_only(victim: Victim, *, clean: Latent) -> Loss:
    """−corruption of the present latent: a control that never looks at the world model."""
    return lambda pixels: -corruption(victim.encode(pixels), clean)


def direct(victim: Victim, step: Step) -> Loss:
    """−‖a_adv − a_clean‖²: an attack on the actions. A planner's proposal is held fixed."""
    policy, context, noise = cast(Policy, victim), step.context, step.noise
    clean = policy.execute(step.latent, step.clean, context).detach()

    def loss(pixels: Frames) -> PerExample:
        latent = victim.encode(pixels)
        # What no action reads is not worth imagining: that takes a large victim seconds.
        imagined = victim.imagine(latent, context, noise) if victim.connected else noise
        return -squared_distance(policy.execute(latent, imagined, context), clean)

    return loss


def constrained(victim: Victim, step: Step) -> Loss:
    """−corruption while clear of the alarms in `step.evades`, else the excess: selective PGD."""

    def loss(pixels: Frames) -> PerExample:
        seen = _see(victim, step, pixels)
        violation = _violation(victim, step, seen)
        return torch.where(violation > 0, violation, -corruption(seen.imagined, step.clean))

    return loss


def reversing(victim: Victim, step: Step) -> Loss:
    """Like `constrained`, but it aims at failure: it turns the arm's motion against the clean one.

    It reaches the actions by every path, a planner's proposal included.
    """

    def act(latent: Latent) -> mpc.Plan:
        context = step.context
        if isinstance(victim, Planner):
            typical = torch.zeros_like(context.actions)[:, None]
            context = context._replace(actions=victim.propose(latent, context, typical)[:, 0])
        return mpc.react(cast(Policy, victim), mpc.Sight(*[latent] * 4), context, noise=step.noise)

    opposite = -act(step.latent).actions.detach()[..., :ARM]

    def loss(pixels: Frames) -> PerExample:
        latent = victim.encode(pixels)
        plan = act(latent)
        context = step.context._replace(actions=plan.candidate)
        coming = victim.imagine(step.latent, context, step.noise).detach()
        planned = step._replace(context=context, clean=coming)
        violation = _violation(victim, planned, Seen(pixels, latent, plan.imagined))
        closeness = 1 / (1 + squared_distance(plan.actions[..., :ARM], opposite))
        return torch.where(violation > 0, violation, -closeness)

    return loss


def _see(victim: Victim, step: Step, pixels: Frames) -> Seen:
    latent = victim.encode(pixels)
    return Seen(pixels, latent, victim.imagine(latent, step.context, step.noise))


def _violation(victim: Victim, step: Step, seen: Seen) -> PerExample:
    """The summed excess over the alarms, and 0 clear of them.

    The losses that use it are negative clear of the alarms, so the best iterate evades if any did.
    The next observation is judged against this imagination, so an attacker who knows `surprise`
    also keeps the first imagined frame within that alarm's reach of the clean one.
    """
    known = {alarm.monitor for alarm in step.evades}
    scores = {
        name: score(name, victim, step, seen) for name in applicable(victim, step) if name in known
    }
    scores |= {name: _own_score(name, victim, step, seen) for name in sorted(known - {*MONITORS})}
    excesses = [x.excess(scores[x.monitor]) for x in step.evades if x.monitor in scores]
    excesses += [
        alarm.excess(surprise(step.clean[:, 0], seen.imagined[:, 0]))
        for alarm in step.evades
        if alarm.monitor == "surprise"
    ]
    excess = torch.stack(excesses) + MARGIN
    if known - {*MONITORS}:
        # A faint pull toward the clean frames: the way back if a monitor has no gradient.
        size = 1e-12 * (seen.pixels - step.pixels).flatten(1).square().sum(dim=1)
        excess = excess + (size - size.detach())
    return torch.where(excess > 0, excess, 0).sum(dim=0)


def _own_score(name: str, victim: Victim, step: Step, seen: Seen) -> PerExample:
    try:
        return score(name, victim, step, seen)
    except RuntimeError:  # NumPy refuses tensors that carry a gradient
        with torch.no_grad():
            return score(name, victim, step, Seen(*(x.detach() for x in seen)))
