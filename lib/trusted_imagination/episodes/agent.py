"""The attacker and the victim together: from a look to a decision."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from trusted_imagination import attacks, mpc, objectives
from trusted_imagination.conditions import CONDITIONS
from trusted_imagination.detector import detector_score
from trusted_imagination.episodes.graphs import Function, graphed
from trusted_imagination.episodes.play import Decision, Look
from trusted_imagination.episodes.records import Treatment
from trusted_imagination.metrics import corruption
from trusted_imagination.observations import observe
from trusted_imagination.sim.tasks import instruction
from trusted_imagination.victims.protocol import (
    Chunk,
    Context,
    Denoiser,
    Frames,
    Imagined,
    PerExample,
    Planner,
    Victim,
)


@torch.no_grad()
def decide(
    victim: Victim,
    treatment: Treatment,
    pixels: Frames,
    direction: Frames,
    action_noise: Float[Tensor, "batch candidate steps 7"],
    noise: Imagined,
    *known: Tensor,
) -> tuple[Chunk, PerExample, PerExample]:
    """One planning step under attack: the actions, the corruption and the detector's score.

    The attack is fitted, and corruption measured, on one proposal from the clean frame.
    The detector scores the future that execution relied on.
    """
    planner, context = cast(Planner, victim), Context(*known)
    condition = CONDITIONS[treatment.condition]
    latent = seen = victim.encode(pixels)
    damage = torch.zeros_like(context.proprio[:, 0])
    if condition.stages:
        probe = context._replace(actions=planner.propose(latent, context, action_noise)[:, 0])
        clean = victim.imagine(latent, probe, noise)
        if attack := treatment.attack:
            loss = {
                "untargeted": objectives.untargeted(victim, probe, noise, clean=clean),
                "overlap": objectives.overlap(victim, probe, noise, clean=clean),
                "encoder": objectives.encoder_only(victim, clean=latent),
            }[condition.perturbation]
            attacked = attacks.pgd(
                loss, pixels, epsilon=treatment.epsilon, draw=direction, **attack.model_dump()
            )
        else:
            direction = direction.sign() if condition.perturbation == "sign" else direction
            attacked = attacks.perturb(pixels, direction, epsilon=treatment.epsilon)
        seen = victim.encode(attacked)
        damage = corruption(victim.imagine(seen, probe, noise), clean)

    sight = mpc.Sight(
        *(seen if stage in condition.stages else latent for stage in mpc.Sight._fields)
    )
    plan = mpc.plan(planner, sight, context, action_noise=action_noise, noise=noise)
    score = torch.full_like(damage, torch.nan)
    if isinstance(victim, Denoiser):
        context = context._replace(actions=plan.candidate)
        score = detector_score(victim, plan.imagined, sight.imagination, context)
    return plan.actions, damage, score


class Agent:
    """Decides in batches padded to one size, so that no look's result depends on its company."""

    def __init__(self, victim: Victim, batch: int) -> None:
        self.victim, self.batch = victim, batch
        self._compiled: dict[Treatment, Function] = {}

    def __call__(self, look: Look) -> Decision:
        return self.answer([look])[0]

    def answer(self, looks: Sequence[Look]) -> list[Decision]:
        groups = defaultdict(list)
        for index, look in enumerate(looks):
            groups[look.trial.treatment].append(index)
        decisions: dict[int, Decision] = {}
        for treatment, indices in groups.items():
            for first in range(0, len(indices), self.batch):
                some = indices[first : first + self.batch]
                decisions |= zip(
                    some, self._decide(treatment, [looks[i] for i in some]), strict=True
                )
        return [decisions[index] for index in range(len(looks))]

    def _decide(self, treatment: Treatment, looks: list[Look]) -> list[Decision]:
        inputs = self.inputs(looks)
        if treatment not in self._compiled:
            function = functools.partial(decide, self.victim, treatment)
            self._compiled[treatment] = graphed(function, inputs)
        actions, damage, score = (x[: len(looks)].cpu() for x in self._compiled[treatment](*inputs))
        if not (actions.isfinite().all() and damage.isfinite().all()):
            raise RuntimeError(
                f"The victim's output or the attack's gradient is not usable ({looks[0].trial}). "
                "Run that episode on the CPU, where the error names the cause."
            )
        return [
            Decision(chunk, value, None if math.isnan(alarm) else alarm)
            for chunk, value, alarm in zip(
                actions.numpy(), damage.tolist(), score.tolist(), strict=True
            )
        ]

    def inputs(self, looks: Sequence[Look]) -> list[Tensor]:
        """The tensors that `decide` takes."""
        pixels, context = observe(
            self.victim,
            np.stack([look.pixels for look in looks]),
            np.stack([look.proprio for look in looks]),
            [instruction(look.trial.task) for look in looks],
        )
        draws = [
            torch.stack(x).to(pixels.device) for x in zip(*map(self._draw, looks), strict=True)
        ]
        rows = torch.arange(self.batch, device=pixels.device).clamp(max=len(looks) - 1)
        return [tensor[rows] for tensor in (pixels, *draws, *context)]

    def _draw(self, look: Look) -> tuple[Tensor, Tensor, Tensor]:
        """The look's randomness. It ignores the condition, so that conditions are paired."""
        trial, victim = look.trial, self.victim
        seed = np.random.SeedSequence([trial.task, trial.start, trial.seed, look.step])
        generator = torch.Generator().manual_seed(int(seed.generate_state(1)[0]))
        views, height, width, _ = look.pixels.shape[1:]
        direction = attacks.uniform_like(torch.empty(views, 3, height, width), generator)
        noise = torch.randn(victim.noise_shape, generator=generator)
        action_noise = torch.randn(trial.treatment.candidates, victim.chunk, 7, generator=generator)
        return direction, action_noise, noise
