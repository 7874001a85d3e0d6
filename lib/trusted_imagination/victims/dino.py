"""The first blocks of the pretrained DINOv2-small (Oquab et al., 2023; Apache-2.0)."""

import os
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from jaxtyping import Float
from safetensors.torch import load_file
from torch import Tensor, nn

from trusted_imagination.victims.blocks import GRID, Block
from trusted_imagination.victims.protocol import Frames

HUB_MODEL, FILE = "facebook/dinov2-small", "model.safetensors"
WIDTH, HEADS, PATCH, BLOCKS = 384, 6, 14, 4  # so frames are resized to 112 pixels
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def checkpoint() -> Path:
    """The file in the folder that `DINOV2_PATH` names, else the hub's."""
    if folder := os.environ.get("DINOV2_PATH"):
        path = Path(folder).expanduser() / FILE
        if not path.is_file():
            raise FileNotFoundError(
                f"DINOV2_PATH names {folder}, which has no {FILE}. "
                f"Point it at a copy of {HUB_MODEL}, or unset it to download one."
            )
        return path

    with warnings.catch_warnings(action="ignore"):  # in Jupyter, its tqdm asks for widgets
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(HUB_MODEL, FILE)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(HUB_MODEL, FILE))
    except OSError as error:
        raise FileNotFoundError(
            f"{HUB_MODEL} could not be downloaded. Set DINOV2_PATH to a folder with its {FILE}."
        ) from error


class Dino(nn.Module):
    """Computes what `transformers.Dinov2Model` does, without its import time and memory."""

    resize: Tensor
    places: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, image_size: int) -> None:
        super().__init__()
        source = load_file(checkpoint())
        first = source.get("embeddings.cls_token")
        if first is None or first.shape[-1] != WIDTH:
            raise ValueError(f"{checkpoint()} is not {HUB_MODEL}. Point DINOV2_PATH at that model.")

        # A matrix, because on a GPU the gradient of `interpolate` is not deterministic.
        resize = F.interpolate(torch.eye(image_size)[None], GRID * PATCH, mode="linear")[0]
        self.register_buffer("resize", resize, persistent=False)

        places = source["embeddings.position_embeddings"][0]
        grid = places[1:].T.unflatten(1, (37, 37))[None]
        grid = F.interpolate(grid, (GRID, GRID), mode="bicubic")[0].flatten(1).T
        # Outside the state, which names the weights: its last bits depend on the processor.
        self.register_buffer("places", torch.cat([first[0] + places[:1], grid]), persistent=False)
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(IMAGENET_STD).view(3, 1, 1))

        self.patches = nn.Linear(3 * PATCH**2, WIDTH)
        weight, bias = (
            source[f"embeddings.patch_embeddings.projection.{x}"] for x in ("weight", "bias")
        )
        self.patches.load_state_dict({"weight": weight.flatten(1), "bias": bias})
        self.blocks = nn.Sequential(*(_block(source, f"encoder.layer.{i}") for i in range(BLOCKS)))

    def forward(self, pixels: Frames) -> Float[Tensor, "batch view 64 384"]:
        images = (self.resize.T @ pixels.flatten(0, 1) @ self.resize - self.mean) / self.std
        patches = images.view(-1, 3, GRID, PATCH, GRID, PATCH).permute(0, 2, 4, 1, 3, 5)
        tokens = self.patches(patches.flatten(3).flatten(1, 2))
        tokens = self.blocks(F.pad(tokens, (0, 0, 1, 0)) + self.places)
        return F.layer_norm(tokens[:, 1:], (WIDTH,)).unflatten(0, pixels.shape[:2])


def _block(source: dict[str, Tensor], layer: str) -> Block:
    """One pretrained block, with its layer scales folded into the layers before them."""
    weights: dict[str, Tensor] = {}
    scale1, scale2 = (source[f"{layer}.layer_scale{i}.lambda1"] for i in (1, 2))
    for kind, shape in (("weight", (-1, 1)), ("bias", (-1,))):
        own = {
            name.removeprefix(f"{layer}.").removesuffix(f".{kind}"): source[name] for name in source
        }
        weights |= {
            f"norm1.{kind}": own["norm1"],
            f"qkv.{kind}": torch.cat(
                [own[f"attention.attention.{x}"] for x in ("query", "key", "value")]
            ),
            f"out.{kind}": own["attention.output.dense"] * scale1.view(shape),
            f"norm2.{kind}": own["norm2"],
            f"mlp.0.{kind}": own["mlp.fc1"],
            f"mlp.2.{kind}": own["mlp.fc2"] * scale2.view(shape),
        }
    block = Block(WIDTH, HEADS, affine=True)
    block.load_state_dict(weights)
    return block
