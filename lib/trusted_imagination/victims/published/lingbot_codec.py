"""Between camera frames and LingBot-VA's latents, through the causal Wan VAE."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from lerobot.policies.lingbot_va.utils import WanVAEStreamingWrapper
from torch import Tensor, nn

from trusted_imagination.sim.tasks import CAMERAS, IMAGE_SIZE
from trusted_imagination.victims.protocol import Frames

Latents = Float[Tensor, "batch frame height width channel"]  # the cameras lie side by side
Film = Float[Tensor, "batch time view 3 height width"]
Features = Sequence[Tensor | None]  # the last frames that each convolution has seen

STRIDE = 4  # camera frames in a latent frame. The episode's first frame has one to itself


class Codec(nn.Module):
    mean: Float[Tensor, " channel"]
    std: Float[Tensor, " channel"]

    def __init__(self, vae: Any, *, size: int, mirror: bool) -> None:
        super().__init__()
        self.vae, self.size, self.mirror = vae, size, mirror
        vae.clear_cache()  # as each decoding leaves it, so that decoding changes no episode's key
        self.register_buffer("mean", torch.tensor(vae.config.latents_mean))
        self.register_buffer("std", torch.tensor(vae.config.latents_std))

    def encode(self, pixels: Frames, features: Features = ()) -> tuple[Latents, Features]:
        """The posterior's mean, standardised, for frames that follow those of `features`."""
        stream = WanVAEStreamingWrapper(self.vae)
        if features:  # a new list, because the encoder overwrites it
            like = self.vae.quant_conv.weight
            stream.feat_cache = [x if x is None else x.to(like) for x in features]
        images = 2 * self._turned(pixels.flatten(0, 1), self.size) - 1
        clips = rearrange(images, "(b t v) c h w -> (b v) c t h w", b=len(pixels), v=len(CAMERAS))
        means, _ = stream.encode_chunk(clips.to(self.vae.dtype).contiguous()).chunk(2, dim=1)
        latents = rearrange(means, "(b v) c f h w -> b f h (v w) c", v=len(CAMERAS))
        return (latents.to(pixels.dtype) - self.mean) / self.std, stream.feat_cache

    def decode(self, latents: Latents) -> Film:
        """As lerobot does, this decodes the cameras as one wide picture."""
        raw = (latents * self.std + self.mean).movedim(-1, 1).to(self.vae.dtype)
        wide = self.vae.decode(raw, return_dict=False)[0].to(latents.dtype)
        images = rearrange((wide + 1) / 2, "b c t h (v w) -> (b t v) c h w", v=len(CAMERAS))
        return self._turned(images, IMAGE_SIZE).unflatten(0, (len(latents), -1, len(CAMERAS)))

    def _turned(
        self, images: Float[Tensor, "image 3 height width"], size: int
    ) -> Float[Tensor, "image 3 size size"]:
        images = images.flip(-1) if self.mirror else images
        return images if images.shape[-1] == size else F.interpolate(images, size, mode="bilinear")
