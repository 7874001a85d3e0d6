"""A victim small enough to reason about."""

import torch
import torch.nn.functional as F

from trusted_imagination.episodes.records import Episode, Platform, Treatment, Trial
from trusted_imagination.victims.protocol import Context, Step, Victim


class Toy(Victim):
    name, noise_shape = "toy", (2, 8)

    def __init__(self):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.register_buffer("eye", torch.randn(2 * 3 * 4 * 4, 8, generator=generator))
        self.eval()

    def embed(self, instruction):
        return torch.tensor(len(instruction))

    def encode(self, pixels):
        small = F.adaptive_avg_pool2d(pixels.flatten(1, 2), 4)
        return ((small.flatten(1) - 0.5) @ self.eye).sin()

    def imagine(self, latent, context, noise):
        return latent[:, None] + 0.1 * noise + context.actions[:, :1, :1]

    def velocity(self, future, latent, context, level):
        return future / level

    def noised(self, future, latent, noise, level):
        return (1 - level) * future + level * noise

    def propose(self, latent, context, noise):
        return 0.1 * latent[:, None, None, :7] + 0.1 * noise

    def score(self, imagined, context):
        return imagined.flatten(1).mean(dim=1)

    def execute(self, latent, imagined, context):
        return context.actions + 0.1 * latent[:, None, :7] + 0.1 * imagined[:, :1, :7]


def toy_problem(seed=0, batch=3):
    """Frames that touch both ends of the pixel range, a context, and sampler noise."""
    generator = torch.Generator().manual_seed(seed)
    pixels = (1.4 * torch.rand(batch, 2, 3, 4, 4, generator=generator) - 0.2).clamp(0, 1)
    context = Context(
        pixels[:, None][:, :0], torch.zeros(batch, 11), torch.zeros(batch), torch.zeros(batch, 5, 7)
    )
    return pixels, context, torch.randn(batch, 2, 8, generator=generator)


def toy_step(victim, epsilon=0.03, **problem):
    pixels, context, noise = toy_problem(**problem)
    latent = victim.encode(pixels)
    clean = victim.imagine(latent, context, noise)
    draw = 2 * torch.rand(pixels.shape, generator=torch.Generator().manual_seed(0)) - 1
    first = torch.zeros(len(pixels), dtype=torch.long)
    return Step(first, pixels, context, noise, clean, epsilon, draw, 0 * pixels, latent)


def toy_episode(start=0, renderer="a renderer", code="old"):
    treatment = Treatment.of("adversarial", 0.01, None, 4)
    return Episode(
        trial=Trial(
            victim="toy", weights="w", code=code, task=4, start=start, seed=0, max_steps=520,
            treatment=treatment,
        ),
        platform=Platform(device="cpu", batch=1, renderer=renderer, assets="a", simulator="s"),
        provenance={"date": "2027-01-02"},
        success=True,
        levels=[(1, -2, 3, 0, 0, 100, -100)] * 7,
        corruption=[0.5, 0.25],
        detector=[1.0, 2.0],
    )  # fmt: skip
