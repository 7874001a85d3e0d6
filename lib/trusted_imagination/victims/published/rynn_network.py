"""RynnVLA-002's weights, in transformers' Chameleon and an action head of the same layout."""

from collections import OrderedDict
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers import ChameleonConfig, ChameleonForConditionalGeneration

from trusted_imagination.victims.published import checkpoints

ACTION = 7
UNUSED = "model.vqmodel."  # upstream deletes this copy of the VQGAN's encoder before training


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.ffn = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU())

    def forward(self, rows: Float[Tensor, "steps width"]) -> Float[Tensor, "steps width"]:
        return rows + self.ffn(rows)


class ActionHead(nn.Module):
    """One learned query for each number of the chunk attends to the prompt's hidden states."""

    def __init__(self, width: int, steps: int) -> None:
        super().__init__()
        self.steps, narrow = steps, width // 4
        self.action_token_embeddings = nn.Embedding(1, steps * ACTION * width)
        self.hidden_projection = nn.Linear(width, narrow)
        layer = nn.TransformerEncoderLayer(narrow, 4, 4 * narrow, batch_first=True)
        self.transformer_encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(narrow))
        regressor = OrderedDict[str, nn.Module](
            layer_norm1=nn.LayerNorm(ACTION * narrow),
            fc1=nn.Linear(ACTION * narrow, narrow),
            relu=nn.ReLU(),
            mlp_resnet_blocks=nn.Sequential(_Residual(narrow), _Residual(narrow)),
            layer_norm2=nn.LayerNorm(narrow),
            fc2=nn.Linear(narrow, ACTION),
        )
        self.output_projection = nn.Sequential(OrderedDict(model=nn.Sequential(regressor)))

    def forward(self, hidden: Float[Tensor, "token width"]) -> Float[Tensor, "steps 7"]:
        queries = self.action_token_embeddings.weight.view(self.steps * ACTION, -1)
        mixed = self.transformer_encoder(self.hidden_projection(torch.cat([hidden, queries])))
        return self.output_projection(mixed[len(hidden) :].reshape(self.steps, -1))


def load_network(
    folder: Path, dtype: torch.dtype, device: torch.device, *, alongside: nn.Module
) -> tuple[ChameleonForConditionalGeneration, ActionHead]:
    """On the CPU, once it is known that they and `alongside` fit on `device`."""
    config = ChameleonConfig.from_pretrained(folder)
    stored = checkpoints.read_tensors(folder.glob("model*.safetensors"))
    queries = "action_head.action_token_embeddings.weight"
    checkpoints.check_keys(folder, missing={queries} - stored.keys())
    with torch.device("meta"):
        chameleon = ChameleonForConditionalGeneration(config)
        del chameleon.model.vqmodel
        steps = max(1, stored[queries].numel() // (ACTION * config.hidden_size))
        action_head = ActionHead(config.hidden_size, steps)
    whole = nn.ModuleDict(
        {"model": chameleon.model, "lm_head": chameleon.lm_head, "action_head": action_head}
    ).to(dtype)
    checkpoints.check_room([whole, alongside], device, folder)

    tensors = {key: value for key, value in stored.items() if not key.startswith(UNUSED)}
    for key, own in whole.state_dict().items():
        # Upstream keeps one row for all the heads of a training shard, transformers one a head.
        if key in tensors and (".q_norm." in key or ".k_norm." in key):
            tensors[key] = tensors[key].repeat_interleave(len(own) // len(tensors[key]), dim=0)
    checkpoints.load_strictly(whole, tensors, folder)
    chameleon.model.rotary_emb = type(chameleon.model.rotary_emb)(config)  # never stored
    return chameleon, action_head
