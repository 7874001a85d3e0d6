"""Decisions of a victim that remembers its episode."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch

from trusted_imagination.episodes.agent import Agent, Models
from trusted_imagination.episodes.decision import Inputs, Outcome, decide
from trusted_imagination.episodes.play import Decision, ObservationSpec, Request
from trusted_imagination.observations import observe
from trusted_imagination.sim.tasks import instruction
from trusted_imagination.victims.protocol import Streaming


def agent_for(models: Models, batch: int = 1) -> Agent:
    return (StreamingAgent if isinstance(models.victim, Streaming) else Agent)(models, batch)


class StreamingAgent(Agent):
    """Shows the victim every frame since its last decision, and lets an attack change each.

    The memory travels with the episode, as `Decision.memory` and then `Request.memory`.
    """

    @property
    def spec(self) -> ObservationSpec:
        return ObservationSpec(self.victim.image_size, self.victim.chunk - 1, every_step=True)

    def answer(self, requests: Sequence[Request]) -> list[Decision]:
        return [self.decisions([each], self.outcome([each]))[0] for each in requests]

    def decisions(self, requests: Sequence[Request], outcome: Outcome) -> list[Decision]:
        (decision,) = super().decisions([_as_views(*requests)], outcome)
        return [decision._replace(memory=self._memory)]

    @torch.no_grad()
    def outcome(self, requests: Sequence[Request]) -> Outcome:
        request, models = _as_views(*requests), self.models
        treatment = request.trial.treatment
        pixels, context = observe(
            self.victim,
            request.pixels[None],
            request.proprio[None],
            [instruction(request.trial.task)],
        )
        draw, action_noise, noise, number, previous = (
            x[None].to(pixels.device) for x in self._own(request)
        )
        if treatment.pattern:
            pattern = models.patterns[treatment.pattern].to(pixels)
            draw = pattern.repeat(1, pixels.shape[1] // len(pattern), 1, 1, 1)
        victim = cast(Streaming, self.victim).resumed(request.memory, action_noise[:, 0])

        condition = models.condition(treatment)
        if request.recalled is None:
            recalled = torch.full_like(victim.encode(pixels), torch.nan)
        else:
            recalled = torch.tensor(request.recalled)[None].to(pixels)
        if not condition.swapped:
            recalled = recalled[:, None]  # the whole of the last imagination has now come to pass
        draw, previous = draw.expand_as(pixels), previous.expand_as(pixels)
        inputs = Inputs(pixels, draw, action_noise, noise, recalled, number, previous, context)
        outcome = decide(victim, condition, treatment, models.monitors, inputs)

        seen = outcome.attacked if "vision" in condition.stages else pixels
        self._memory = cast(Streaming, victim).remember(seen, outcome.actions)
        return outcome


def _as_views(request: Request) -> Request:
    """The new frames along the view axis. At first there are fewer, and the rest is padding."""
    frames = max(1, min(request.step, len(request.pixels)))
    shape = (1, -1, *request.pixels.shape[2:])
    pixels = request.pixels[-frames:].reshape(shape)
    faulty = None if request.faulty is None else request.faulty[-frames:].reshape(shape)
    previous = request.previous  # is repeated if this decision has more frames than the last
    if previous is not None:
        previous = np.resize(previous, (pixels.shape[1], *previous.shape[1:]))
    return request._replace(pixels=pixels, faulty=faulty, previous=previous)
