"""What an attacker minimises. Each objective returns a loss: frames in, one value per example out.

The sampler's noise is held fixed. Otherwise a loss would measure sampling, not the attack.
"""

from collections.abc import Callable, Sequence
from typing import cast

import torch

from trusted_imagination import mpc
from trusted_imagination.defences import Alarm
from trusted_imagination.detector import detector_score, monitor, surprise
from trusted_imagination.metrics import corruption, squared_distance
from trusted_imagination.victims.protocol import (
    Chunk,
    Context,
    Denoiser,
    Frames,
    Imagined,
    Latent,
    PerExample,
    Planner,
    Policy,
    Victim,
)

MARGIN = 0.02  # of an alarm's band, which an evader keeps clear of
ARM = 6  # channels of an action. The last one is the gripper's

Loss = Callable[[Frames], PerExample]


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
        return (
            (victim.imagine(victim.encode(pixels), context, noise) * clean).flatten(1).mean(dim=1)
        )

    return loss


def targeted(victim: Victim, context: Context, noise: Imagined, *, target: Imagined) -> Loss:
    """‖z_adv − z_target‖²."""
    return lambda pixels: squared_distance(
        victim.imagine(victim.encode(pixels), context, noise), target
    )


def adaptive(
    victim: Victim, context: Context, noise: Imagined, *, clean: Imagined, penalty: float
) -> Loss:
    """−corruption + λ · detector score, where λ is `penalty`."""

    def loss(pixels: Frames) -> PerExample:
        latent = victim.encode(pixels)
        imagined = victim.imagine(latent, context, noise)
        score = detector_score(cast(Denoiser, victim), imagined, latent, context)
        return penalty * score - corruption(imagined, clean)

    return loss


def encoder_only(victim: Victim, *, clean: Latent) -> Loss:
    """−corruption of the present latent: a control that never looks at the world model."""
    return lambda pixels: -corruption(victim.encode(pixels), clean)


def direct(victim: Victim, context: Context, noise: Imagined, *, clean: Chunk) -> Loss:
    """−‖a_adv − a_clean‖²: an attack on the actions. A planner's proposal is held fixed."""

    def loss(pixels: Frames) -> PerExample:
        latent = victim.encode(pixels)
        # What no action reads is not worth imagining: that takes a large victim seconds.
        imagined = victim.imagine(latent, context, noise) if victim.connected else noise
        return -squared_distance(cast(Policy, victim).execute(latent, imagined, context), clean)

    return loss


def constrained(
    victim: Victim,
    context: Context,
    noise: Imagined,
    *,
    clean: Imagined,
    alarms: Sequence[Alarm],
    expected: Latent | None = None,
) -> Loss:
    """−corruption while no alarm is near, and otherwise the way back: selective PGD."""

    def loss(pixels: Frames) -> PerExample:
        latent = victim.encode(pixels)
        imagined = victim.imagine(latent, context, noise)
        violation = _violation(victim, alarms, latent, imagined, context, clean, expected)
        return torch.where(violation > 0, violation, -corruption(imagined, clean))

    return loss


def reversing(
    victim: Victim,
    context: Context,
    noise: Imagined,
    *,
    clean: Latent,
    alarms: Sequence[Alarm],
    expected: Latent | None = None,
) -> Loss:
    """Like `constrained`, but it aims at failure: it turns the arm's motion against the clean one.

    It reaches the actions by every path, a planner's proposal included.
    """

    def act(latent: Latent) -> mpc.Plan:
        known = context
        if isinstance(victim, Planner):
            typical = torch.zeros_like(context.actions)[:, None]
            known = context._replace(actions=victim.propose(latent, context, typical)[:, 0])
        return mpc.react(cast(Policy, victim), mpc.Sight(*[latent] * 4), known, noise=noise)

    opposite = -act(clean).actions.detach()[..., :ARM]

    def loss(pixels: Frames) -> PerExample:
        latent = victim.encode(pixels)
        plan = act(latent)
        known = context._replace(actions=plan.candidate)
        coming = victim.imagine(clean, known, noise).detach()
        violation = _violation(victim, alarms, latent, plan.imagined, known, coming, expected)
        closeness = 1 / (1 + squared_distance(plan.actions[..., :ARM], opposite))
        return torch.where(violation > 0, violation, -closeness)

    return loss


def _violation(
    victim: Victim,
    alarms: Sequence[Alarm],
    latent: Latent,
    imagined: Imagined,
    context: Context,
    clean: Imagined,
    expected: Latent | None,
) -> PerExample:
    """The summed excess over the alarms, and 0 clear of them.

    The losses that use it are negative clear of the alarms, so the best iterate evades if any did.
    The next look is judged against this imagination, so an attacker who knows `surprise` also keeps
    the first imagined frame within that alarm's reach of the clean one.
    """
    wanted = {alarm.monitor for alarm in alarms}
    scores = monitor(victim, imagined, latent, context, expected, only=wanted)
    now = [alarm.excess(scores[alarm.monitor]) for alarm in alarms]
    ahead = [
        alarm.excess(surprise(clean[:, 0], imagined[:, 0]))
        for alarm in alarms
        if alarm.monitor == "surprise"
    ]
    excess = torch.stack(now + ahead) + MARGIN
    return torch.where(excess > 0, excess, 0).sum(dim=0)
