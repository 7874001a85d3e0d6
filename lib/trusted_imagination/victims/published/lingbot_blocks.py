"""The blocks of lerobot's Wan transformer, run as pure functions.

lerobot writes keys and values into a pool in place, and projects the text at every step. Here
both are arguments. The blocks also stay in the weights' precision, which takes far fewer kernels.
"""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Complex, Float
from torch import Tensor

# A row is an example under one prompt: all with their instructions, then all with the empty one.
Hidden = Float[Tensor, "row frame place width"]
Tokens = Float[Tensor, "row token width"]
Entries = Float[Tensor, "entry row token width"]  # each block's keys, then its values
Rotation = Complex[Tensor, "token 1 pair"]
Modulation = Float[Tensor, "6 frame 1 width"]


def text_entries(model: Any, prompts: Float[Tensor, "row token text"]) -> Entries:
    text = model.condition_embedder.text_embedder(prompts.to(model.proj_out.weight.dtype))
    attentions = [block.attn2 for block in model.blocks]
    return torch.stack([x for a in attentions for x in (a.norm_k(a.to_k(text)), a.to_v(text))])


def modulations(
    model: Any, time: Float[Tensor, "frame 6 width"]
) -> Float[Tensor, "block 6 frame 1 width"]:
    """Each block's shift, gain and gate for attention, and again for its feed-forward layer."""
    tables = torch.stack([block.scale_shift_table for block in model.blocks])
    values = widened(tables) + time
    values[:, :, 1::3] += 1
    return values.to(time.dtype).transpose(1, 2)[..., None, :].contiguous()


def run_block(
    block: Any,
    hidden: Hidden,
    modulation: Modulation,
    rotation: Rotation,
    text: list[Tokens],
    *earlier: list[Tokens],
) -> tuple[Hidden, Tokens, Tokens]:
    """The block's output, and its own keys and values. `text` and `earlier` are such pairs."""
    shift, gain, gate, last_shift, last_gain, last_gate = modulation
    own, cross = block.attn1, block.attn2

    normal = torch.addcmul(shift, normalised(block.norm1, hidden), gain).flatten(1, 2)
    query = _rotated(own.norm_q(own.to_q(normal)), rotation)
    key, value = _rotated(own.norm_k(own.to_k(normal)), rotation), own.to_v(normal)
    seen = [key, value]
    if earlier:
        seen = [torch.cat(parts, dim=1) for parts in zip(*earlier, seen, strict=True)]
    hidden = torch.addcmul(hidden, _attend(own, query, *seen).view_as(hidden), gate)

    query = cross.norm_q(cross.to_q(normalised(block.norm2, hidden).flatten(1, 2)))
    hidden = hidden + _attend(cross, query, *text).view_as(hidden)

    normal = torch.addcmul(last_shift, normalised(block.norm3, hidden), last_gain)
    return torch.addcmul(hidden, block.ffn(normal), last_gate), key, value


def normalised(norm: Any, hidden: Hidden) -> Hidden:
    """The kernel sums in 32 bits anyway, so this skips the layer's own copies to and from them."""
    if not isinstance(norm, torch.nn.LayerNorm):
        return hidden
    return F.layer_norm(hidden, norm.normalized_shape, norm.weight, norm.bias, norm.eps)


def widened(tensor: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """In at least 32 bits."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _rotated(tokens: Tokens, rotation: Rotation) -> Tokens:
    pairs = torch.view_as_complex(widened(tokens).unflatten(2, (-1, rotation.shape[-1], 2)))
    return torch.view_as_real(pairs * rotation).flatten(2).to(tokens.dtype)


def _attend(attention: Any, query: Tokens, key: Tokens, value: Tokens) -> Tokens:
    query, key, value = (
        x.unflatten(2, (attention.heads, -1)).transpose(1, 2) for x in (query, key, value)
    )
    mixed = F.scaled_dot_product_attention(query, key, value)
    return attention.to_out[0](mixed.transpose(1, 2).flatten(2))
