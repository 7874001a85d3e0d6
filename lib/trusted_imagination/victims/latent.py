"""`latent`, a small victim with LaDi-WM's wiring.

Frozen DINOv2 features, a latent diffusion world model, and a policy that drafts a chunk of
actions, imagines its future, and refines the chunk from that future and from direct vision.
"""

from collections.abc import Sequence

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from trusted_imagination.victims import dino
from trusted_imagination.victims.blocks import (
    ACTION,
    CHANNELS,
    COMPONENTS,
    STEPS,
    TOKENS,
    ContextEncoder,
    Forecast,
    Future,
    Present,
    Tokens,
    Trunk,
    by_token,
    merge,
    mlp,
)
from trusted_imagination.victims.protocol import Chunk, Context, Frames, PerExample
from trusted_imagination.victims.reference import Flow, Level

FUTURE = 2  # frames ahead: 5 and 10 steps


class Projection(nn.Module):
    """Narrow each patch's features linearly, and standardise every coordinate."""

    def __init__(self) -> None:
        super().__init__()
        self.narrow = nn.Linear(dino.WIDTH, COMPONENTS, bias=False)
        self.standardise = nn.BatchNorm1d(TOKENS * CHANNELS, momentum=0.02, affine=False)

    def forward(self, features: Float[Tensor, "batch 2 64 384"]) -> Present:
        flat = merge(self.narrow(features)).flatten(1)
        return self.standardise(flat).view(-1, TOKENS, CHANNELS)


class WorldModel(nn.Module):
    def __init__(self, instructions: int, width: int = 128) -> None:
        super().__init__()
        self.context = ContextEncoder(instructions, width, actions=True)
        self.level = mlp(1, width, width)
        self.trunk = Trunk([CHANNELS, FUTURE * CHANNELS], width, depth=4)
        self.forecast = Forecast(width, FUTURE)

    def forward(
        self, noisy: Future, present: Present, context: Context, level: PerExample
    ) -> Future:
        condition = self.context(context) + self.level(level[:, None])
        _, tokens = self.trunk(condition, present, by_token(noisy - present[:, None]))
        return self.forecast(tokens, present)


class Head(nn.Module):
    """A few numbers from the context and from one or more grids of tokens."""

    def __init__(
        self, instructions: int, channels: Sequence[int], depth: int, outputs: int, *, actions: bool
    ) -> None:
        super().__init__()
        self.context = ContextEncoder(instructions, 128, actions=actions)
        self.trunk = Trunk(channels, 128, depth)
        self.out = mlp(128, 128, outputs)

    def forward(self, context: Context, *grids: Tokens) -> Float[Tensor, "batch outputs"]:
        return self.out(self.trunk(self.context(context), *grids)[0])


class LatentVictim(Flow):
    name = "latent"
    noise_shape = (FUTURE, TOKENS, CHANNELS)
    spread = 0.15  # of proposals about the draft, in translation
    trust = 0.5  # the share of the refiner's correction that is applied: the plan keeps the rest

    def __init__(self, instructions: Sequence[str]) -> None:
        super().__init__(instructions)
        known, future = len(instructions), FUTURE * CHANNELS
        self.pretrained = dino.Dino(self.image_size)
        self.projection = Projection()
        self.world = WorldModel(known)
        self.drafter = Head(known, [CHANNELS], 3, STEPS * ACTION, actions=False)
        self.refiner = Head(known, [CHANNELS, future], 3, STEPS * ACTION, actions=True)
        # Blind to the actions, so that candidates differ to it through imagination alone.
        self.progress = Head(known, [future], 2, 1, actions=False)

    def encode(self, pixels: Frames) -> Present:
        return self.projection(self.pretrained(pixels))

    def noised(self, future: Future, latent: Present, noise: Future, level: Level) -> Future:
        """Like LaDi-WM, it diffuses the change from the present."""
        return (1 - level) * future + level * (latent[:, None] + noise)

    def denoise(
        self, noisy: Future, latent: Present, context: Context, level: PerExample
    ) -> Future:
        return self.world(noisy, latent, context, level)

    def draft(self, latent: Present, context: Context) -> Chunk:
        return self.drafter(context, latent).view(-1, STEPS, ACTION)

    def propose(
        self, latent: Present, context: Context, noise: Float[Tensor, "batch candidate 5 7"]
    ) -> Float[Tensor, "batch candidate 5 7"]:
        # One draw for all five steps: independent draws would cancel, and futures look alike.
        offset = F.pad(self.spread * noise[:, :, :1, :3], (0, ACTION - 3))
        return (self.draft(latent, context)[:, None] + offset).clamp(-1, 1)

    def score(self, imagined: Future, context: Context) -> PerExample:
        return self.progress(context, by_token(imagined))[:, 0]

    def refine(self, latent: Present, imagined: Future, context: Context) -> Chunk:
        return self.refiner(context, latent, by_token(imagined)).view(-1, STEPS, ACTION)

    def execute(self, latent: Present, imagined: Future, context: Context) -> Chunk:
        return context.actions.lerp(self.refine(latent, imagined, context), self.trust)
