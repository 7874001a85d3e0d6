"""Layers that the reference victims share."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

Tokens = Float[Tensor, "batch token width"]


def mlp(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.GELU()]
    return nn.Sequential(*layers[:-1])


class Block(nn.Module):
    """A pre-norm transformer block."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, eps=1e-6), nn.LayerNorm(width, eps=1e-6)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = mlp(width, 4 * width, width)

    def forward(self, tokens: Tokens) -> Tokens:
        qkv = self.qkv(self.norm1(tokens)).unflatten(-1, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.out(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(self.norm2(tokens))


class Reader(nn.Module):
    """Sum up a grid of tokens in one vector that still knows where things are."""

    def __init__(self, tokens: int, channels: int, width: int, dropout: float = 0.1) -> None:
        super().__init__()
        self.widen = nn.Linear(channels, 96)
        self.place = nn.Parameter(0.1 * torch.randn(tokens, 96))
        self.narrow = nn.Linear(96, 16)
        self.dropout = nn.Dropout(dropout)
        self.out = nn.Linear(16 * tokens, width)

    def forward(self, tokens: Tokens) -> Float[Tensor, "batch width"]:
        local = self.narrow(F.gelu(self.widen(tokens) + self.place))
        return self.out(self.dropout(local.flatten(1)))
