"""Tiny victims and a toy scene, on which the method's behaviour is the same on every machine.

They compute in float64, where rounding is far below the digits that a fingerprint keeps. Every
episode's key depends on them: changing what they compute orphans all stored episodes.
"""

import copy
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from trusted_imagination.identity.victims import stamped
from trusted_imagination.sim.tasks import IMAGE_SIZE, PROPRIO, Action, View
from trusted_imagination.victims.protocol import (
    Chunk,
    Context,
    Denoiser,
    Frames,
    Imagined,
    Latent,
    PerExample,
    Planner,
    Streaming,
    Victim,
)

TRAITS = ("history", "chunk", "every_step", "joints", "tail", "connected")


class Scene:
    """What it shows follows from its start and from every action since. Odd starts succeed."""

    def __init__(self, task: int, size: int) -> None:
        self.task, self.size = task, size

    def reset(self, start: int | None, seed: int) -> None:
        self.past, self.solvable = [self.task, 0 if start is None else start + 1, seed], start
        self.joints, self.steps = np.zeros(9), 0

    def step(self, action: Action) -> bool:
        self.past += [round(100 * x) + 100 for x in action]
        self.joints, self.steps = self.joints + np.resize(action, 9) / 8, self.steps + 1
        return bool(self.solvable and self.solvable % 2 and self.steps >= 7)

    def look(self) -> View:
        random = np.random.RandomState(self.past)  # its stream is the same in every NumPy
        pixels = random.randint(256, size=(2, self.size, self.size, 3), dtype=np.uint8)
        return View(pixels, random.uniform(-1, 1, PROPRIO))


class Toy(Victim):
    """A policy with no denoiser. Every input reaches its outputs."""

    noise_shape = (2, 2, 4)
    straight_through = True
    toy_scenes = Scene  # `rollout` then plays in its own process, without LIBERO
    weights: Tensor

    def __init__(self, seed: int = 0, image_size: int = IMAGE_SIZE) -> None:
        super().__init__()
        self.image_size, generator = image_size, torch.Generator().manual_seed(seed)
        weights = torch.rand(6 * image_size**2, 8, generator=generator, dtype=torch.float64)
        self.register_buffer("weights", (weights - 0.5) * 2 / image_size)
        self.eval()

    def embed(self, instruction: str) -> Tensor:
        return torch.tensor(sum(instruction.encode()) % 97 / 97, dtype=torch.float64)

    def encode(self, pixels: Frames) -> Latent:
        pairs = pixels.double().reshape(len(pixels), -1, len(self.weights))
        mixed = (pairs.mean(dim=1) - 0.5) @ self.weights
        latent = (mixed + 0.5 * (3 * mixed).sin() + 0.3).view(-1, 2, 4)
        return latent if self.straight_through else latent.detach()

    def imagine(self, latent: Latent, context: Context, noise: Imagined) -> Imagined:
        change = (latent.flip(-1) + _summary(context)).sin()
        return torch.stack([latent + 0.3 * change, latent + change], dim=1) + 0.05 * _coarse(noise)

    def execute(self, latent: Latent, imagined: Imagined, context: Context) -> Chunk:
        seen = latent.flatten(1)[:, None, :7] + 0.7 * imagined[:, -1].flatten(1)[:, None, 1:]
        return 0.5 * context.actions.double() + 0.6 * (seen + _summary(context)).sin()

    def decode(self, latent: Latent) -> Frames:
        tiles = (0.5 + 0.5 * latent.sin()).view(-1, 2, 1, 2, 2).expand(-1, -1, 3, -1, -1)
        half = self.image_size // 2
        return tiles.repeat_interleave(half, dim=-1).repeat_interleave(half, dim=-2).float()


class Denoising(Toy):
    def velocity(
        self, future: Imagined, latent: Latent, context: Context, level: float
    ) -> Imagined:
        return (future - latent[:, None] + 0.2 * _summary(context)[:, None].cos()) / level

    def noised(self, future: Imagined, latent: Latent, noise: Imagined, level: float) -> Imagined:
        return (1 - level) * future + level * (latent[:, None] + _coarse(noise))


class Planning(Toy):
    def propose(
        self, latent: Latent, context: Context, noise: Float[Tensor, "batch candidate steps 7"]
    ) -> Float[Tensor, "batch candidate steps 7"]:
        return 0.4 * latent.flatten(1)[:, None, None, 1:].cos() + 0.2 * _coarse(noise)

    def score(self, imagined: Imagined, context: Context) -> PerExample:
        return (5 * imagined).sin().flatten(1).mean(dim=1)


class Remembering(Toy):
    memory = 0.0

    def encode(self, pixels: Frames) -> Latent:
        return super().encode(pixels) + self.memory

    def resumed(self, memory: Any, noise: Chunk) -> Self:
        later = copy.copy(self)
        later.memory = (memory or 0) + _coarse(noise).mean().item()
        return later

    def remember(self, pixels: Frames, actions: Chunk) -> Any:
        return (pixels.double().mean() + actions.mean()).item()


class DenoisingPlanner(Denoising, Planning):
    pass


def planner(training_seed: int = 0) -> Victim:
    return _named(DenoisingPlanner(training_seed), "planner")


def reactive(training_seed: int = 0) -> Victim:
    return _named(Denoising(100 + training_seed), "reactive")


def disconnected(training_seed: int = 0) -> Victim:
    return _named(Toy(200 + training_seed), "disconnected")


def like(victim: Victim, shrink: int = 1) -> Toy:
    """A toy that takes the same paths through the method as `victim` does."""
    abilities = {Denoiser: Denoising, Planner: Planning, Streaming: Remembering}
    bases = [toy for ability, toy in abilities.items() if isinstance(victim, ability)]
    toy = type("Toy", (*bases, Toy), {})(shrink, max(1, victim.image_size // shrink))
    for trait in TRAITS:
        setattr(toy, trait, getattr(victim, trait))
    toy.name, toy.next_look = "toy", victim.next_look and 1
    return toy


def _named(toy: Toy, name: str) -> Victim:
    toy.name = f"{__name__}:{name}"
    return stamped(toy)


def _coarse(noise: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """The last bits of torch's normal draws depend on the processor."""
    return (8 * noise.double()).round() / 8


def _summary(context: Context) -> Float[Tensor, "batch 1 1"]:
    values = torch.cat([each.double().reshape(len(each), each[0].numel()) for each in context], 1)
    order = torch.arange(values.shape[1], dtype=torch.float64).cos()
    return (values @ order / values.shape[1] ** 0.5).view(-1, 1, 1)
