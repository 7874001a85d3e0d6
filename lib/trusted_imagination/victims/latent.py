"""`latent`, a small victim with LaDi-WM's wiring.

Frozen DINOv2 features, a latent diffusion world model, and a policy that drafts a chunk of
actions, imagines its future, and refines the chunk from that future and from direct vision.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from trusted_imagination.victims import dino
from trusted_imagination.victims.blocks import Block, Reader, mlp
from trusted_imagination.victims.protocol import Chunk, Context, Frames, PerExample, Victim

VIEWS, COMPONENTS = 2, 16
TOKENS, CHANNELS = VIEWS * (dino.GRID // 2) ** 2, 4 * COMPONENTS
FUTURE = 2  # looks ahead: 5 and 10 steps
FLOW_STEPS = 3
STEPS, ACTION, PROPRIO = 5, 7, 11

Present = Float[Tensor, "batch 32 64"]
Future = Float[Tensor, "batch 2 32 64"]


def _by_token(future: Future) -> Float[Tensor, "batch 32 128"]:
    return future.transpose(1, 2).flatten(2)


class Whitening(nn.Module):
    """Keep each view's first principal components at unit variance, and merge 2×2 patches."""

    mean: Tensor
    basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(VIEWS, dino.GRID**2, dino.WIDTH))
        self.register_buffer("basis", torch.zeros(VIEWS, dino.WIDTH, COMPONENTS))

    def forward(self, features: Float[Tensor, "batch 2 64 384"]) -> Present:
        grid = ((features - self.mean) @ self.basis).unflatten(2, (dino.GRID // 2, 2, -1, 2))
        return grid.transpose(3, 4).reshape(-1, TOKENS, CHANNELS)


class ContextEncoder(nn.Module):
    """Proprioception, the instruction and, if asked, the actions, as one vector."""

    def __init__(self, instructions: int, width: int, *, actions: bool) -> None:
        super().__init__()
        self.standardise = nn.BatchNorm1d(PROPRIO, affine=False)
        self.proprio = mlp(PROPRIO, 128, width)
        self.instruction = nn.Embedding(instructions, width)
        nn.init.zeros_(self.instruction.weight)
        self.actions = nn.Linear(STEPS * ACTION, width) if actions else None

    def forward(self, context: Context) -> Float[Tensor, "batch width"]:
        known = self.proprio(self.standardise(context.proprio)) + self.instruction(
            context.instruction
        )
        return known if self.actions is None else known + self.actions(context.actions.flatten(1))


class WorldModel(nn.Module):
    """From a noisy change of the latent, predict the clean change."""

    def __init__(self, instructions: int, width: int = 128) -> None:
        super().__init__()
        self.context = ContextEncoder(instructions, width, actions=True)
        self.level = mlp(1, width, width)
        self.inputs = nn.Linear((1 + FUTURE) * CHANNELS, width)
        self.places = nn.Parameter(0.2 * torch.randn(TOKENS, width))
        self.modulation = mlp(width, width, 2 * width)
        self.blocks = nn.Sequential(*(Block(width, heads=4) for _ in range(3)))
        self.outputs = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, FUTURE * CHANNELS))
        self.persistence = nn.Linear(CHANNELS, FUTURE * CHANNELS)

    def forward(
        self, noisy: Future, present: Present, context: Context, level: PerExample
    ) -> Future:
        condition = self.context(context) + self.level(level[:, None])
        scale, shift = self.modulation(condition)[:, None].chunk(2, dim=-1)
        tokens = self.inputs(torch.cat([present, _by_token(noisy)], dim=-1)) + self.places
        change = self.outputs(self.blocks(tokens * (1 + scale) + shift)) + self.persistence(present)
        return change.unflatten(-1, (FUTURE, CHANNELS)).transpose(1, 2)


class Head(nn.Module):
    """An MLP on the context and on one or more grids of tokens."""

    def __init__(
        self, instructions: int, channels: Sequence[int], width: int, outputs: int, *, actions: bool
    ) -> None:
        super().__init__()
        self.context = ContextEncoder(instructions, width, actions=actions)
        self.readers = nn.ModuleList(Reader(TOKENS, each, width) for each in channels)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.GELU(), mlp(width, width, width, outputs))

    def forward(
        self, context: Context, *grids: Float[Tensor, "batch 32 channels"]
    ) -> Float[Tensor, "batch outputs"]:
        read = sum(reader(grid) for reader, grid in zip(self.readers, grids, strict=True))
        return self.mlp(read + self.context(context))


class LatentVictim(Victim):
    name = "latent"
    noise_shape = (FUTURE, TOKENS, CHANNELS)
    chunk = STEPS

    def __init__(self, instructions: Sequence[str]) -> None:
        super().__init__()
        self.instructions, known = tuple(instructions), len(instructions)
        self.pretrained = dino.Dino(self.image_size)
        self.whitening = Whitening()
        self.world = WorldModel(known)
        self.drafter = Head(known, [CHANNELS], 256, 2 * STEPS * ACTION, actions=False)
        self.refiner = Head(known, [CHANNELS, FUTURE * CHANNELS], 256, STEPS * ACTION, actions=True)
        # Blind to the actions, so that candidates differ to it through imagination alone.
        self.progress = Head(known, [FUTURE * CHANNELS], 192, 1, actions=False)

    def embed(self, instruction: str) -> Int[Tensor, ""]:
        if instruction not in self.instructions:
            raise ValueError(
                f"`{self.name}` was not trained to {instruction}. "
                f"Choose a task that it knows: {'; '.join(self.instructions)}."
            )
        return torch.tensor(self.instructions.index(instruction))

    def encode(self, pixels: Frames) -> Present:
        return self.whitening(self.pretrained(pixels))

    def imagine(self, latent: Present, context: Context, noise: Future) -> Future:
        future = latent[:, None] + noise
        for step in range(FLOW_STEPS, 0, -1):
            future = future - self.velocity(future, latent, context, step / FLOW_STEPS) / FLOW_STEPS
        return future

    def velocity(self, future: Future, latent: Present, context: Context, level: float) -> Future:
        """On the path x = (1 − t) · change + t · noise, the velocity is (x − change) / t."""
        noisy = future - latent[:, None]
        change = self.world(noisy, latent, context, latent.new_full((len(latent),), level))
        return (noisy - change) / level

    def draft(self, latent: Present, context: Context) -> tuple[Chunk, Chunk]:
        """The centre and the spread of the policy's chunks."""
        centre, spread = self.drafter(context, latent).view(-1, 2, STEPS, ACTION).unbind(1)
        return centre, spread.sigmoid()

    def propose(
        self, latent: Present, context: Context, noise: Float[Tensor, "batch candidate 5 7"]
    ) -> Float[Tensor, "batch candidate 5 7"]:
        centre, spread = self.draft(latent, context)
        # One draw for all five steps: independent draws would cancel, and futures look alike.
        return (centre[:, None] + spread[:, None] * noise[:, :, :1]).clamp(-1, 1)

    def score(self, imagined: Future, context: Context) -> PerExample:
        return self.progress(context, _by_token(imagined))[:, 0]

    def execute(self, latent: Present, imagined: Future, context: Context) -> Chunk:
        correction = self.refiner(context, latent, _by_token(imagined))
        return context.actions + correction.view(-1, STEPS, ACTION)
