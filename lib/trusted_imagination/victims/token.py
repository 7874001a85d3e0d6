"""`token`, a small victim with RynnVLA-002's wiring.

Discrete image tokens and one backbone with two heads. The action head never reads what the
next-frame head imagines.
"""

from collections.abc import Sequence

from jaxtyping import Float
from torch import Tensor, nn

from trusted_imagination.victims.autoencoder import Autoencoder
from trusted_imagination.victims.blocks import (
    ACTION,
    CHANNELS,
    STEPS,
    TOKENS,
    ContextEncoder,
    Forecast,
    Future,
    Present,
    Tokens,
    Trunk,
    Vector,
    mlp,
)
from trusted_imagination.victims.protocol import Chunk, Context, Frames
from trusted_imagination.victims.reference import Reference

WIDTH = 128
# The codebook is a lattice (finite scalar quantisation), so no entry can die in training.
# Four components make a code, one of 9⁴ = 6,561.
SPACING, REACH = 0.5, 2.0


class Model(nn.Module):
    def __init__(self, instructions: int) -> None:
        super().__init__()
        self.context = ContextEncoder(instructions, WIDTH, actions=False)
        self.backbone = Trunk([CHANNELS], WIDTH, depth=4)
        self.action = mlp(WIDTH, 2 * WIDTH, STEPS * ACTION)
        self.command = mlp(STEPS * ACTION, WIDTH, WIDTH)
        self.next_frame, self.forecast = Trunk([WIDTH], WIDTH, depth=2), Forecast(WIDTH, 1)

    def read(self, latent: Present, context: Context) -> tuple[Vector, Tokens]:
        return self.backbone(self.context(context), latent)

    def act(self, summary: Vector) -> Chunk:
        return self.action(summary).view(-1, STEPS, ACTION)

    def predict(self, tokens: Tokens, latent: Present, actions: Chunk) -> Future:
        """The next frame, before it is rounded to codes."""
        return self.forecast(self.next_frame(self.command(actions.flatten(1)), tokens)[1], latent)


class TokenVictim(Reference):
    name = "token"
    noise_shape = (1, TOKENS, CHANNELS)  # unused: like RynnVLA-002, it decodes greedily
    straight_through = True  # False severs the gradient, as integer tokens do

    def __init__(self, instructions: Sequence[str]) -> None:
        super().__init__(instructions)
        self.autoencoder = Autoencoder()
        self.model = Model(len(instructions))

    def quantise(self, values: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
        """Exactly the nearest codes, whichever gradient they carry."""
        codes = SPACING * (values.detach() / SPACING).round().clamp(
            -REACH / SPACING, REACH / SPACING
        )
        return codes + (values - values.detach()) if self.straight_through else codes

    def encode(self, pixels: Frames) -> Present:
        return self.quantise(REACH * (self.autoencoder.encode(pixels).float() / REACH).tanh())

    def decode(self, latent: Present) -> Frames:
        return self.autoencoder.decode(latent).clamp(0, 1)

    def imagine(self, latent: Present, context: Context, noise: Future) -> Future:
        _, tokens = self.model.read(latent, context)
        return self.quantise(self.model.predict(tokens, latent, context.actions))

    def execute(self, latent: Present, imagined: Future, context: Context) -> Chunk:
        return self.model.act(self.model.read(latent, context)[0])
