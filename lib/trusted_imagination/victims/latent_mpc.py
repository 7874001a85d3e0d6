"""`latent-mpc`: `latent`'s encoder and world model under a planner that must trust them.

The proposals go every way, and only the ranking of their imagined futures picks the direction.
Direct vision still gives the speed along each axis, the rotation and the gripper.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from trusted_imagination.victims.blocks import CHANNELS, Future, Present, by_token
from trusted_imagination.victims.latent import FUTURE, Head, LatentVictim
from trusted_imagination.victims.protocol import Chunk, Context, PerExample

Translation = Float[Tensor, "batch 3"]  # the mean over a chunk, in units of action


class LatentMpcVictim(LatentVictim):
    name, twin = "latent-mpc", "latent"

    def __init__(self, instructions: Sequence[str]) -> None:
        super().__init__(instructions)
        # Blind to the actions, so that candidates differ to it through imagination alone.
        self.head = Head(len(instructions), [FUTURE * CHANNELS], 3, 6, actions=False)

    def propose(
        self, latent: Present, context: Context, noise: Float[Tensor, "batch candidate 5 7"]
    ) -> Float[Tensor, "batch 8 5 7"]:
        """The draft under all 8 sign patterns of x, y and z, however many draws there are.

        The first draw sets their order, so that the draft's own signs leave no trace.
        """
        draft = self.draft(latent, context).clamp(-1, 1)[:, None]
        flipped = (draft[..., :3].sum(dim=2, keepdim=True) < 0) ^ (noise[:, :1, :1, :3] < 0)
        pattern = torch.arange(8, device=draft.device)
        bits = (pattern[:, None, None] >> pattern[:3]) & 1
        return draft * F.pad(1 - 2 * (bits ^ flipped), (0, 4), value=1)

    def read(self, imagined: Future, context: Context) -> tuple[Translation, Translation]:
        """Where the hand went in this future, and where it should have gone."""
        went, wanted = self.head(context, by_token(imagined)).chunk(2, dim=1)
        return went, wanted

    def score(self, imagined: Future, context: Context) -> PerExample:
        went, wanted = self.read(imagined, context)
        return -(went - wanted).square().sum(dim=1)

    def execute(self, latent: Present, imagined: Future, context: Context) -> Chunk:
        """The best candidate as it is: a refiner with direct vision would overrule the planner."""
        return context.actions
