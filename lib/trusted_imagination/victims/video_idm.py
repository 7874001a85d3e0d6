"""`video-idm`: `video`'s encoder and world model under a policy that must trust them.

An inverse-dynamics head reads the chunk off the imagined frames. Its only other input is the two
finger joints, so the present and the instruction reach the actions through imagination alone.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from trusted_imagination.victims.blocks import (
    ACTION,
    CHANNELS,
    STEPS,
    TOKENS,
    Future,
    Present,
    by_token,
    mlp,
    normalise,
)
from trusted_imagination.victims.protocol import Chunk, Context
from trusted_imagination.victims.video import FUTURE, VideoVictim


class InverseDynamics(nn.Module):
    """Narrows each place of the future with one small network, then mixes the places."""

    def __init__(self, wide: int = 128, narrow: int = 32, width: int = 256) -> None:
        super().__init__()
        self.places = nn.Parameter(0.3 * torch.randn(TOKENS, wide))
        self.fingers, self.out = nn.Linear(2, width), nn.Linear(width, STEPS * ACTION)
        self.hidden = nn.ModuleList(
            [
                nn.Linear(FUTURE * CHANNELS, wide),
                nn.Linear(wide, narrow),
                nn.Linear(TOKENS * narrow, width),
                *(mlp(width, 2 * width, width) for _ in range(2)),
            ]
        )

    def forward(self, imagined: Future, fingers: Float[Tensor, "batch 2"]) -> Chunk:
        widen, narrow, mix, *blocks = self.hidden
        # The first frame, then the changes between frames, at about the same scale.
        motion = torch.cat([imagined[:, :1], 3 * imagined.diff(dim=1)], dim=1)
        places = narrow(F.gelu(widen(by_token(motion)) + self.places))
        state = mix(places.flatten(1)) + self.fingers(80 * fingers)
        for block in blocks:
            state = state + block(normalise(state))
        return self.out(normalise(state)).view(-1, STEPS, ACTION)


class VideoIdmVictim(VideoVictim):
    name, twin = "video-idm", "video"

    def __init__(self, instructions: Sequence[str]) -> None:
        super().__init__(instructions)
        self.head = InverseDynamics()

    def execute(self, latent: Present, imagined: Future, context: Context) -> Chunk:
        return self.head(imagined, context.proprio[:, -2:])
