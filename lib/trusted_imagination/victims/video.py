"""`video`, a small victim with LingBot-VA's wiring.

A VAE, and one transformer that imagines the next frames by flow matching and then acts on them.
It is reactive: there is no planner, and its imagination does not take actions.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from trusted_imagination.victims.autoencoder import Autoencoder
from trusted_imagination.victims.blocks import (
    ACTION,
    CHANNELS,
    STEPS,
    TOKENS,
    Block,
    ContextEncoder,
    Embedder,
    Forecast,
    Future,
    Present,
    Tokens,
    by_token,
    mlp,
    normalise,
)
from trusted_imagination.victims.protocol import Chunk, Context, Frames, PerExample
from trusted_imagination.victims.reference import Flow, Level

FUTURE = 3  # frames ahead: 5, 10 and 15 steps
WIDTH, DEPTH = 192, 6
BLOCKS = (1 + TOKENS, TOKENS, STEPS)  # tokens of the context and the present, the future, actions

# How far each coming chunk strays from the expert's. Only training gives it; otherwise it is zero.
Pushes = Float[Tensor, "batch 3 7"]


class Transformer(nn.Module):
    """Each block of tokens attends itself and the blocks before it."""

    mask: Tensor

    def __init__(self, instructions: int) -> None:
        super().__init__()
        self.context = ContextEncoder(instructions, WIDTH, actions=False)
        self.level, self.pushes = mlp(1, WIDTH, WIDTH), nn.Linear(FUTURE * ACTION, WIDTH, False)
        self.present = Embedder([CHANNELS], WIDTH)
        self.future = Embedder([FUTURE * CHANNELS], WIDTH)
        self.queries = nn.Parameter(0.5 * torch.randn(STEPS, WIDTH))
        self.blocks = nn.ModuleList(Block(WIDTH, WIDTH // 32) for _ in range(DEPTH))
        self.forecast, self.action = Forecast(WIDTH, FUTURE), mlp(WIDTH, WIDTH, ACTION)
        block = torch.arange(len(BLOCKS)).repeat_interleave(torch.tensor(BLOCKS))
        self.register_buffer("mask", block[:, None] >= block, persistent=False)

    def forward(
        self,
        future: Future,
        latent: Present,
        context: Context,
        level: PerExample,
        pushes: Pushes | None = None,
    ) -> tuple[Tokens, ...]:
        """The last layer's tokens, block by block."""
        known = self.context(context)
        condition = known + self.level(level[:, None])
        if pushes is not None:
            condition = condition + self.pushes(3 * pushes.flatten(1))
        present = self.present(known, latent)
        ahead = present + self.future(condition, by_token(future))  # a place starts from itself
        tokens = torch.cat([known[:, None], present, ahead, known[:, None] + self.queries], dim=1)
        for block in self.blocks:
            tokens = block(tokens, self.mask)
        return normalise(tokens).split(list(BLOCKS), dim=1)


class VideoVictim(Flow):
    name = "video"
    noise_shape = (FUTURE, TOKENS, CHANNELS)

    def __init__(self, instructions: Sequence[str]) -> None:
        super().__init__(instructions)
        self.autoencoder = Autoencoder()
        self.transformer = Transformer(len(instructions))

    def encode(self, pixels: Frames) -> Present:
        """The posterior's mean."""
        return self.autoencoder.encode(pixels)

    def decode(self, latent: Present) -> Frames:
        return self.autoencoder.decode(latent).clamp(0, 1)

    def noised(self, future: Future, latent: Present, noise: Future, level: Level) -> Future:
        return (1 - level) * future + level * noise

    def denoise(
        self,
        noisy: Future,
        latent: Present,
        context: Context,
        level: PerExample,
        pushes: Pushes | None = None,
    ) -> Future:
        _, tokens, _ = self.transformer(noisy, latent, context, level, pushes)
        return self.transformer.forecast(tokens, latent)

    def execute(self, latent: Present, imagined: Future, context: Context) -> Chunk:
        *_, tokens = self.transformer(imagined, latent, context, latent.new_zeros(len(latent)))
        return self.transformer.action(tokens)
