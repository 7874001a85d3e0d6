"""Decisions of a victim that remembers its episode."""

from collections.abc import Sequence
from typing import cast

import torch

from trusted_imagination.conditions import CONDITIONS
from trusted_imagination.episodes.agent import Agent
from trusted_imagination.episodes.decision import Outcome, decide
from trusted_imagination.episodes.play import Decision, Eyes, Look
from trusted_imagination.episodes.records import Treatment
from trusted_imagination.observations import observe
from trusted_imagination.sim.tasks import instruction
from trusted_imagination.victims.protocol import Streaming


class StreamingAgent(Agent):
    """Shows the victim every frame since its last look, and lets an attack change each of them.

    The memory travels with the episode, as `Decision.memory` and then `Look.memory`.
    """

    @property
    def eyes(self) -> Eyes:
        return Eyes(self.victim.image_size, self.victim.chunk - 1, every_step=True)

    def answer(self, looks: Sequence[Look]) -> list[Decision]:
        return [
            self._decide(look.trial.treatment, [look])[0]._replace(memory=self._memory)
            for look in looks
        ]

    @torch.no_grad()
    def _outcome(self, treatment: Treatment, looks: list[Look]) -> Outcome:
        (look,) = looks
        frames = max(1, min(look.step, len(look.pixels)))  # fewer at first: the rest is padding
        look = look._replace(pixels=look.pixels[-frames:].reshape(1, -1, *look.pixels.shape[2:]))
        pixels, context = observe(
            self.victim, look.pixels[None], look.proprio[None], [instruction(look.trial.task)]
        )
        direction, action_noise, noise = (x[None].to(pixels) for x in self._draw(look))
        if treatment.pattern:
            direction = self.patterns[treatment.pattern].to(pixels).repeat(1, frames, 1, 1, 1)
        victim = cast(Streaming, self.victim).resumed(look.memory, action_noise[:, 0])

        if look.recalled is None:
            recalled = torch.full_like(victim.encode(pixels), torch.nan)
        else:
            recalled = torch.tensor(look.recalled)[None].to(pixels)
        if treatment.condition != "swapped":
            recalled = recalled[:, None]  # the whole of the last imagination has now come to pass
        inputs = pixels, direction.expand_as(pixels), action_noise, noise, recalled, *context
        outcome = decide(victim, treatment, *inputs)

        seen = outcome.attacked if "vision" in CONDITIONS[treatment.condition].stages else pixels
        self._memory = cast(Streaming, victim).remember(seen, outcome.actions)
        return outcome
