"""What the reference victims have in common besides their layers."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import torch
from jaxtyping import Float, Int
from torch import Tensor

from trusted_imagination.victims.blocks import Future, Present
from trusted_imagination.victims.protocol import Context, PerExample, Victim

Level = float | Float[Tensor, "batch 1 1 1"]


class Reference(Victim):
    """A victim that knows a fixed list of instructions."""

    twin: str | None = None  # the shipped victim whose weights it shares, all but its `head`

    def __init__(self, instructions: Sequence[str]) -> None:
        super().__init__()
        self.instructions = tuple(instructions)

    def embed(self, instruction: str) -> Int[Tensor, ""]:
        if instruction not in self.instructions:
            raise ValueError(
                f"`{self.name}` was not trained to {instruction}. "
                f"Choose a task that it knows: {'; '.join(self.instructions)}."
            )
        return torch.tensor(self.instructions.index(instruction))


class Flow(Reference):
    """Imagines by flow matching, along a straight path from noise (level 1) to the future."""

    # The sampler's levels: a future is settled while noise is high.
    schedule: tuple[float, ...] = (1.0, 0.8, 0.6, 0.0)

    @abstractmethod
    def noised(self, future: Future, latent: Present, noise: Future, level: Level) -> Future:
        """The point of the path at `level`."""

    @abstractmethod
    def denoise(
        self, noisy: Future, latent: Present, context: Context, level: PerExample
    ) -> Future:
        """The network's guess at where the path ends."""

    def velocity(
        self, future: Future, latent: Present, context: Context, level: float, **hints: Tensor
    ) -> Future:
        levels = latent.new_full((len(latent),), level)
        return (future - self.denoise(future, latent, context, levels, **hints)) / level

    def imagine(self, latent: Present, context: Context, noise: Future, **hints: Tensor) -> Future:
        """`hints` go to `denoise`. Only training gives any."""
        future = self.noised(noise, latent, noise, 1.0)
        for level, lower in pairwise(self.schedule):
            velocity = self.velocity(future, latent, context, level, **hints)
            future = future - (level - lower) * velocity
        return future

    def approximate(self) -> Self:
        """The same networks, with a sampler of one step."""
        coarse = copy.copy(self)
        coarse.schedule = (1.0, 0.0)
        return coarse
