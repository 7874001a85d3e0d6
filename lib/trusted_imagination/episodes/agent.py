"""From looks to decisions, in batches, with each look's own randomness."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from trusted_imagination import attacks
from trusted_imagination.conditions import CONDITIONS
from trusted_imagination.episodes.decision import Outcome, decide
from trusted_imagination.episodes.graphs import Function, graphed
from trusted_imagination.episodes.play import Decision, Eyes, Look
from trusted_imagination.episodes.records import Treatment
from trusted_imagination.observations import observe
from trusted_imagination.sim.tasks import instruction
from trusted_imagination.victims.protocol import Victim

Pattern = Float[Tensor, "view 3 height width"]  # a universal perturbation over its ε


class Agent:
    """Decides in batches padded to one size, so that no look's result depends on its company.

    `surrogate` and `patterns` (by digest) serve the treatments that name them.
    """

    def __init__(
        self,
        victim: Victim,
        batch: int,
        surrogate: Victim | None = None,
        patterns: Mapping[str, Pattern] | None = None,
    ) -> None:
        self.victim, self.batch, self.patterns = victim, batch, patterns or {}
        self.surrogate = None if surrogate is None else Agent(surrogate, batch)
        self._compiled: dict[Treatment, Function] = {}
        self._no_memory: Tensor | None = None

    @property
    def eyes(self) -> Eyes:
        return Eyes(self.victim.image_size, self.victim.history, self.victim.every_step)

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
        actions, damage, detector, surprise, imagined = (
            x[: len(looks)].cpu().numpy() for x in self._outcome(treatment, looks)[:-1]
        )
        if not (np.isfinite(actions).all() and np.isfinite(damage).all()):
            raise RuntimeError(
                f"The victim's output or the attack's gradient is not usable ({looks[0].trial}). "
                "Run that episode on the CPU, where the error names the cause."
            )
        monitors = {"detector": detector.tolist(), "surprise": surprise.tolist()}
        return [
            Decision(
                actions[i],
                float(damage[i]),
                {name: each[i] for name, each in monitors.items() if not math.isnan(each[i])},
                imagined[i],
            )
            for i in range(len(looks))
        ]

    def _outcome(self, treatment: Treatment, looks: list[Look]) -> Outcome:
        inputs = self.inputs(looks)
        if treatment.pattern:
            inputs[1][:] = self.patterns[treatment.pattern].to(inputs[1])
        if treatment.surrogate and treatment.epsilon and self.surrogate:
            own = treatment.model_copy(update={"surrogate": None})
            theirs = self.surrogate._outcome(own, [look._replace(recalled=None) for look in looks])
            inputs[1] = (theirs.attacked.to(inputs[0]) - inputs[0]) / treatment.epsilon
        if treatment not in self._compiled:
            function = functools.partial(decide, self.victim, treatment)
            self._compiled[treatment] = function if self.victim.large else graphed(function, inputs)
        return Outcome(*self._compiled[treatment](*inputs))

    def inputs(self, looks: Sequence[Look]) -> list[Tensor]:
        """The tensors that `decide` takes."""
        victim = self.victim
        pixels, context = observe(
            victim,
            np.stack([look.pixels for look in looks]),
            np.stack([look.proprio for look in looks]),
            [instruction(look.trial.task) for look in looks],
        )
        direction, action_noise, noise = (
            torch.stack(x).to(pixels.device) for x in zip(*map(self._draw, looks), strict=True)
        )
        if self._no_memory is None:
            with torch.no_grad():
                shape = victim.imagine(victim.encode(pixels), context, noise).shape[1:]
            self._no_memory = torch.full(shape, torch.nan)
        recalled = torch.stack(
            [self._no_memory if x.recalled is None else torch.tensor(x.recalled) for x in looks]
        )
        tensors = pixels, direction.expand_as(pixels), action_noise, noise, recalled.to(pixels)
        rows = torch.arange(self.batch, device=pixels.device).clamp(max=len(looks) - 1)
        return [tensor[rows] for tensor in (*tensors, *context)]

    def _draw(self, look: Look) -> tuple[Tensor, Tensor, Tensor]:
        """The look's randomness. The victim's share is the same in every condition."""
        trial, victim = look.trial, self.victim
        place = [trial.task, 0 if trial.start is None else 1 + trial.start, trial.seed, look.step]
        seed = np.random.SeedSequence(place).generate_state(1)[0]
        generator = torch.Generator().manual_seed(int(seed))
        noise = torch.randn(victim.noise_shape, generator=generator)
        action_noise = torch.randn(trial.treatment.candidates, victim.chunk, 7, generator=generator)
        views, height, width, _ = look.pixels.shape[1:]
        size = (height, width) if CONDITIONS[trial.treatment.condition].stages else (1, 1)
        return attacks.uniform_like(torch.empty(views, 3, *size), generator), action_noise, noise
