"""Layers that the reference victims share."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

from trusted_imagination.victims.protocol import Context

VIEWS, GRID, COMPONENTS = 2, 8, 24  # each view is encoded as 8×8 cells
TOKENS, CHANNELS = VIEWS * (GRID // 2) ** 2, 4 * COMPONENTS  # and a token is 2×2 cells
STEPS, ACTION = 5, 7
OCTAVES = 4  # of the waves on the hand's position, from 1 m down

Tokens = Float[Tensor, "batch token width"]
Vector = Float[Tensor, "batch width"]
Cells = Float[Tensor, "batch 2 8 8 24"]
Present = Float[Tensor, "batch 32 96"]
Future = Float[Tensor, "batch future 32 96"]


def merge(cells: Cells) -> Present:
    squares = cells.reshape(-1, VIEWS, GRID // 2, 2, GRID // 2, 2, COMPONENTS)
    return squares.transpose(3, 4).reshape(-1, TOKENS, CHANNELS)


def split(latent: Present) -> Cells:
    squares = latent.reshape(-1, VIEWS, GRID // 2, GRID // 2, 2, 2, COMPONENTS)
    return squares.transpose(3, 4).reshape(-1, VIEWS, GRID, GRID, COMPONENTS)


def by_token(future: Future) -> Tokens:
    """One token holds a place's whole future."""
    return future.transpose(1, 2).flatten(2)


def by_frame(tokens: Tokens) -> Future:
    return tokens.unflatten(-1, (-1, CHANNELS)).transpose(1, 2)


def mlp(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.GELU()]
    return nn.Sequential(*layers[:-1])


def normalise(tokens: Tokens) -> Tokens:
    return F.layer_norm(tokens, tokens.shape[-1:])


class Block(nn.Module):
    """A pre-norm transformer block."""

    def __init__(self, width: int, heads: int, *, affine: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = (nn.LayerNorm(width, 1e-6, affine) for _ in range(2))
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = mlp(width, 4 * width, width)

    def forward(self, tokens: Tokens, mask: Bool[Tensor, "query key"] | None = None) -> Tokens:
        qkv = self.qkv(self.norm1(tokens)).unflatten(-1, (3, self.heads, -1))
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))
        attended = F.scaled_dot_product_attention(query, key, value, mask)
        tokens = tokens + self.out(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(self.norm2(tokens))


class ContextEncoder(nn.Module):
    """Proprioception, the instruction and, if asked, the actions, as one vector."""

    def __init__(self, instructions: int, width: int, *, actions: bool) -> None:
        super().__init__()
        self.proprio = nn.Linear(11 + 6 * OCTAVES, width)
        self.instruction = nn.Embedding(instructions, width)
        nn.init.normal_(self.instruction.weight, std=0.5)
        self.actions = nn.Linear(STEPS * ACTION, width) if actions else None
        self.mix = mlp(width, width, width)

    def forward(self, context: Context) -> Vector:
        hand, axes, fingers = context.proprio.split([3, 6, 2], dim=1)
        # Tables differ in height by half a metre, and grasps by millimetres: waves show both.
        phases = torch.cat([2 * math.pi * 2**octave * hand for octave in range(OCTAVES)], dim=1)
        features = torch.cat([2 * hand, 2 * axes, 80 * fingers, phases.sin(), phases.cos()], dim=1)
        known = self.proprio(features) + self.instruction(context.instruction)
        if self.actions is not None:
            known = known + self.actions(context.actions.flatten(1))
        return known + self.mix(known)


class Embedder(nn.Module):
    """Sum some grids of tokens at the model's width, scaled and shifted by a condition."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.inputs = nn.ModuleList(nn.Linear(each, width) for each in channels)
        self.places = nn.Parameter(0.3 * torch.randn(TOKENS, width))
        self.modulation = nn.Linear(width, 2 * width)
        nn.init.zeros_(self.modulation.weight)

    def forward(self, condition: Vector, *grids: Tokens) -> Tokens:
        layers = zip(self.inputs, grids, strict=True)
        tokens = sum((layer(grid) for layer, grid in layers), self.places)
        scale, shift = self.modulation(condition)[:, None].chunk(2, dim=-1)
        return torch.addcmul(shift, tokens, 1 + scale)


class Trunk(nn.Module):
    """A transformer over grids of tokens. It returns a summary, and a vector for each place."""

    def __init__(self, channels: Sequence[int], width: int, depth: int) -> None:
        super().__init__()
        self.embedder = Embedder(channels, width)
        self.blocks = nn.Sequential(*(Block(width, width // 32) for _ in range(depth)))

    def forward(self, condition: Vector, *grids: Tokens) -> tuple[Vector, Tokens]:
        tokens = torch.cat([condition[:, None], self.embedder(condition, *grids)], dim=1)
        tokens = normalise(self.blocks(tokens))
        return tokens[:, 0], tokens[:, 1:]


class Forecast(nn.Module):
    """Read future frames off a model's tokens, as changes from the present."""

    def __init__(self, width: int, frames: int) -> None:
        super().__init__()
        self.change = nn.Linear(width, frames * CHANNELS)
        # Fading the present takes all of its channels, which the tokens need for other things.
        self.fade = nn.Linear(width, frames)
        for layer in (self.change, self.fade):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tokens, present: Present) -> Future:
        kept = 1 - 0.2 * self.fade(tokens).transpose(1, 2)[..., None]
        return torch.addcmul(by_frame(self.change(tokens)), kept, present[:, None])
