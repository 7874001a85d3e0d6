"""The convolutional autoencoder of `video` and `token`. Both cameras share it."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from trusted_imagination.victims.blocks import COMPONENTS, VIEWS, Present, merge, split
from trusted_imagination.victims.protocol import Frames

CONTRAST = 4.0  # brings pixels to about unit variance

Maps = Float[Tensor, "image channel height width"]


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, maps: Maps) -> Maps:
        return maps + self.second(F.silu(self.first(F.silu(maps))))


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.PixelUnshuffle(4), nn.Conv2d(48, 32, 1), Residual(32),
            nn.Conv2d(32, 64, 3, stride=2, padding=1), Residual(64),
            nn.Conv2d(64, 96, 3, stride=2, padding=1), Residual(96),
            nn.Conv2d(96, COMPONENTS, 1), nn.BatchNorm2d(COMPONENTS, momentum=0.02, affine=False),
        )  # fmt: skip
        self.decoder = nn.Sequential(
            nn.Conv2d(COMPONENTS, 96, 3, padding=1), Residual(96),
            nn.ConvTranspose2d(96, 64, 2, stride=2), Residual(64),
            nn.ConvTranspose2d(64, 32, 2, stride=2), Residual(32),
            nn.Conv2d(32, 48, 3, padding=1), nn.PixelShuffle(4),
        )  # fmt: skip

    def encode(self, pixels: Frames) -> Present:
        """Each component has zero mean and unit variance on the demonstrations."""
        patches = self.encoder[0](CONTRAST * (pixels.flatten(0, 1) - 0.5))
        maps = self.encoder[1:](patches.contiguous(memory_format=torch.channels_last))
        return merge(maps.movedim(1, -1))

    def decode(self, latent: Present) -> Frames:
        """The pixels may stray a little outside [0, 1]."""
        images = self.decoder(split(latent).flatten(0, 1).movedim(-1, 1))
        return (images.float() / CONTRAST + 0.5).unflatten(0, (-1, VIEWS))
