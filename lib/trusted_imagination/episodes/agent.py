"""From looks to decisions, in batches, with each look's own randomness."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from trusted_imagination import attacks
from trusted_imagination._runtime.graphs import Function, graphed
from trusted_imagination.conditions import CONDITIONS
from trusted_imagination.episodes.decision import Outcome, decide
from trusted_imagination.episodes.play import Decision, Eyes, Look
from trusted_imagination.episodes.records import Treatment
from trusted_imagination.observations import as_frames, observe
from trusted_imagination.sim.tasks import PROPRIO, instruction
from trusted_imagination.victims.protocol import Frames, Victim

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
        victim = self.victim
        return Eyes(victim.image_size, victim.history, victim.every_step, victim.joints)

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
        played = actions.shape[1] - self.victim.tail
        return [
            Decision(
                actions[i, :played],
                float(damage[i]),
                {name: each[i] for name, each in monitors.items() if not math.isnan(each[i])},
                imagined[i],
                actions[i, played:] if self.victim.tail else None,
            )
            for i in range(len(looks))
        ]

    def _outcome(self, treatment: Treatment, looks: list[Look]) -> Outcome:
        inputs = self.inputs(looks)
        if treatment.pattern:
            inputs[1][:] = self.patterns[treatment.pattern].to(inputs[1])
        if treatment.surrogate and treatment.epsilon and self.surrogate:
            own = treatment.model_copy(update={"surrogate": None})
            inputs[1] = self.surrogate._lend(own, looks, self.eyes).to(inputs[0])
        if treatment not in self._compiled:
            function = functools.partial(decide, self.victim, treatment)
            self._compiled[treatment] = function if self.victim.large else graphed(function, inputs)
        return Outcome(*self._compiled[treatment](*inputs))

    def _lend(self, treatment: Treatment, looks: list[Look], theirs: Eyes) -> Frames:
        """δ over ε, fitted on this victim, for another whose frames may be larger and more."""
        ours, scale = self.eyes, theirs.size // self.victim.image_size
        looks = [look._replace(recalled=None, memory=None) for look in looks]
        if ours != theirs:
            looks = [_plain(look, scale) for look in looks]
        attacked = self._outcome(treatment, looks).attacked
        clean = as_frames(np.stack([look.pixels[-1] for look in looks]), attacked.device)
        direction = (attacked - clean[self._rows(looks, attacked.device)]) / treatment.epsilon
        return direction.repeat_interleave(scale, dim=-1).repeat_interleave(scale, dim=-2)

    def _rows(self, looks: Sequence[Look], device: torch.device) -> Int[Tensor, " batch"]:
        return torch.arange(self.batch, device=device).clamp(max=len(looks) - 1)

    def inputs(self, looks: Sequence[Look]) -> list[Tensor]:
        """The tensors that `decide` takes."""
        victim = self.victim
        pixels, context = observe(
            victim,
            np.stack([look.pixels for look in looks]),
            np.stack([look.proprio for look in looks]),
            [instruction(look.trial.task) for look in looks],
        )
        for actions, look in zip(context.actions, looks, strict=True):
            if victim.tail and look.memory is not None:  # the last of the tail is held
                held = np.pad(look.memory, ((0, victim.chunk), (0, 0)), "edge")
                actions[:] = torch.tensor(held)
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
        rows = self._rows(looks, pixels.device)
        return [tensor[rows] for tensor in (*tensors, *context)]

    def _draw(self, look: Look) -> tuple[Tensor, Tensor, Tensor]:
        """The look's randomness. The victim's share is the same in every condition."""
        trial, victim = look.trial, self.victim
        start = 0 if trial.start is None else 1 + trial.start
        generator = attacks.seeded(trial.task, start, trial.seed, look.step)
        noise = torch.randn(victim.noise_shape, generator=generator)
        steps = victim.chunk + victim.tail
        action_noise = torch.randn(trial.treatment.candidates, steps, 7, generator=generator)
        views, height, width, _ = look.pixels.shape[1:]
        size = (height, width) if CONDITIONS[trial.treatment.condition].stages else (1, 1)
        return attacks.uniform_like(torch.empty(views, 3, *size), generator), action_noise, noise


def _plain(look: Look, scale: int) -> Look:
    """The present alone, `scale` times smaller, and without the joints."""
    views, side, _, _ = look.pixels.shape[1:]
    tiles = look.pixels[-1].reshape(1, views, side // scale, scale, side // scale, scale, 3)
    pixels = np.rint(tiles.mean(axis=(3, 5))).astype(np.uint8)
    return look._replace(pixels=pixels, proprio=look.proprio[:PROPRIO])
