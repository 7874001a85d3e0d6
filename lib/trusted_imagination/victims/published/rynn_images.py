"""Chameleon's VQGAN, in which RynnVLA-002 sees and imagines. transformers has all but a decoder."""

from collections import OrderedDict
from pathlib import Path

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from ruamel.yaml import YAML, YAMLError
from torch import Tensor, nn
from transformers.models.chameleon import modeling_chameleon as chameleon
from transformers.models.chameleon.configuration_chameleon import ChameleonVQVAEConfig

from trusted_imagination.victims.published import checkpoints

Images = Float[Tensor, "image 3 height width"]  # in [0, 1]
Codes = Float[Tensor, "*lead channel"]  # rows of the codebook
PATCH = 16  # pixels along the side of one code


class Vqgan(nn.Module):
    def __init__(self, config: ChameleonVQVAEConfig) -> None:
        super().__init__()
        self.encoder, self.decoder = chameleon.ChameleonVQVAEEncoder(config), _decoder(config)
        self.quantize = chameleon.ChameleonVQVAEVectorQuantizer(config)
        self.quant_conv = nn.Conv2d(config.latent_channels, config.embed_dim, 1)
        self.post_quant_conv = nn.Conv2d(config.embed_dim, config.latent_channels, 1)

    @property
    def codebook(self) -> Float[Tensor, "code channel"]:
        return self.quantize.embedding.weight

    def features(self, images: Images) -> Float[Tensor, "image row column channel"]:
        """What the codes round."""
        return self.quant_conv(self.encoder(2 * images - 1)).movedim(1, -1)

    def distances(self, values: Codes) -> Float[Tensor, "*lead code"]:
        """Squared, and in 64 bits, so that a code is always its own nearest."""
        flat = torch.cdist(values.flatten(0, -2).double(), self.codebook.double())
        return flat.square().unflatten(0, values.shape[:-1])

    def nearest(self, values: Codes) -> Int[Tensor, "*lead"]:
        return self.distances(values.detach()).argmin(dim=-1)

    def neighbours(self, codes: Codes) -> Float[Tensor, "*lead code"]:
        """Weights that fall by e over the distance to the next code, and are smooth in `codes`."""
        gaps = self.distances(codes.detach()).topk(2, largest=False).values[..., 1:]
        nearness = 2 * codes @ self.codebook.T - self.codebook.square().sum(dim=1)
        return (nearness / gaps.to(codes).clamp(min=1e-6)).softmax(dim=-1)

    def draw(self, codes: Float[Tensor, "image row column channel"]) -> Images:
        return (self.decoder(self.post_quant_conv(codes.movedim(-1, 1))).clamp(-1, 1) + 1) / 2


class _Upsample(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, grid: Float[Tensor, "image c h w"]) -> Float[Tensor, "image c 2*h 2*w"]:
        return self.conv(F.interpolate(grid, scale_factor=2.0))


class _FromLast(nn.ModuleList):
    """The checkpoint numbers the decoder's levels from the finest."""

    def forward(self, grid: Float[Tensor, "image ..."]) -> Float[Tensor, "image ..."]:
        for level in reversed(self):
            grid = level(grid)
        return grid


def _decoder(config: ChameleonVQVAEConfig) -> nn.Module:
    """The encoder's mirror image, with its layers named as in the checkpoint."""

    def block(before: int, after: int) -> nn.Module:
        return chameleon.ChameleonVQVAEEncoderResnetBlock(config, before, after)

    def named(**layers: nn.Module) -> nn.Module:
        return nn.Sequential(OrderedDict(layers))

    widths = [config.base_channels * each for each in config.channel_multiplier]
    finest, coarsest, levels = widths[0], widths[-1], []
    for index, (width, before) in enumerate(zip(widths, [*widths[1:], coarsest], strict=True)):
        blocks = [block(before, width)] + [
            block(width, width) for _ in range(config.num_res_blocks)
        ]
        upsample = _Upsample(width) if index else nn.Identity()
        levels.append(named(block=nn.Sequential(*blocks), upsample=upsample))
    return named(
        conv_in=nn.Conv2d(config.latent_channels, coarsest, 3, padding=1),
        mid=named(
            block_1=block(coarsest, coarsest),
            attn_1=chameleon.ChameleonVQVAEEncoderAttnBlock(coarsest),
            block_2=block(coarsest, coarsest),
        ),
        up=_FromLast(levels),
        norm_out=nn.GroupNorm(32, finest, eps=1e-6),
        swish=nn.SiLU(),
        conv_out=nn.Conv2d(finest, 3, 3, padding=1),
    )


def read_config(path: Path) -> ChameleonVQVAEConfig:
    try:
        params = YAML(typ="safe", pure=True).load(path)["model"]["params"]
        layers = params["ddconfig"]
        config = ChameleonVQVAEConfig(
            embed_dim=params["embed_dim"],
            num_embeddings=params["n_embed"],
            latent_channels=layers["z_channels"],
            base_channels=layers["ch"],
            channel_multiplier=layers["ch_mult"],
            num_res_blocks=layers["num_res_blocks"],
        )
    except (YAMLError, KeyError, TypeError) as error:
        raise ValueError(f"{path} does not describe Chameleon's VQGAN ({error!r}).") from error
    if 2 ** (len(config.channel_multiplier) - 1) != PATCH:
        raise ValueError(f"{path} describes a VQGAN whose codes do not span {PATCH} pixels.")
    return config


def load_vqgan(folder: Path) -> Vqgan:
    with torch.device("meta"):
        vqgan = Vqgan(read_config(folder / "vqgan.yaml"))
    path = folder / "vqgan.ckpt"
    stored = checkpoints.read_torch(path)
    parts = tuple(f"{name}." for name, _ in vqgan.named_children())  # not its training's critics
    tensors = {k: v for k, v in stored.get("state_dict", {}).items() if k.startswith(parts)}
    checkpoints.load_strictly(vqgan, tensors, path)
    return vqgan
