"""Chameleon's VQGAN, in which RynnVLA-002 sees and imagines."""

import re
from pathlib import Path

import torch
from jaxtyping import Float, Int
from ruamel.yaml import YAML, YAMLError
from torch import Tensor, nn
from transformers.models.chameleon import modeling_chameleon as chameleon
from transformers.models.chameleon.configuration_chameleon import ChameleonVQVAEConfig
from transformers.models.janus.modeling_janus import JanusVQVAEDecoder

from trusted_imagination.victims.published import checkpoints

Images = Float[Tensor, "image 3 height width"]  # in [0, 1]
Codes = Float[Tensor, "*lead channel"]  # rows of the codebook
HALVINGS = 4
PATCH = 2**HALVINGS  # pixels along the side of one code


class Vqgan(nn.Module):
    def __init__(self, config: ChameleonVQVAEConfig) -> None:
        super().__init__()
        self.encoder = chameleon.ChameleonVQVAEEncoder(config)
        # transformers' Chameleon has no decoder. Janus has the same one, with more attention.
        self.decoder = JanusVQVAEDecoder(config)
        self.decoder.up[0].attn = nn.ModuleList()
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


def renumbered(key: str) -> str:
    """The checkpoint counts the decoder's levels from the finest, and Janus from the coarsest."""
    return re.sub(r"(?<=^decoder\.up\.)\d+", lambda level: str(HALVINGS - int(level[0])), key)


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
            out_channels=3,  # type: ignore[call-arg]  # which only the decoder reads
        )
    except (YAMLError, KeyError, TypeError) as error:
        raise ValueError(f"{path} does not describe Chameleon's VQGAN ({error!r}).") from error
    if len(config.channel_multiplier) != HALVINGS + 1:
        raise ValueError(f"{path} describes a VQGAN whose codes do not span {PATCH} pixels.")
    return config


def load_vqgan(folder: Path) -> Vqgan:
    with torch.device("meta"):
        vqgan = Vqgan(read_config(folder / "vqgan.yaml"))
    path = folder / "vqgan.ckpt"
    stored = checkpoints.read_torch(path).get("state_dict", {})
    parts = tuple(f"{name}." for name, _ in vqgan.named_children())  # not its training's critics
    tensors = {renumbered(key): x for key, x in stored.items() if key.startswith(parts)}
    checkpoints.load_strictly(vqgan, tensors, path)
    return vqgan
