"""A small RynnVLA-002 checkpoint with random weights, in the released layout."""

import json

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import ChameleonConfig, ChameleonForConditionalGeneration

from trusted_imagination.sim.tasks import TASKS, instruction
from trusted_imagination.victims.published import checkpoints, rynn_images, rynn_prompts
from trusted_imagination.victims.published.rynn_network import ActionHead

CODES, STEPS = 256, 10
VQGAN = {
    "embed_dim": 8,
    "n_embed": CODES,
    "ddconfig": {
        "double_z": False, "z_channels": 8, "resolution": 512, "in_channels": 3, "out_ch": 3,
        "ch": 32, "ch_mult": [1, 1, 1, 1, 2], "num_res_blocks": 1, "attn_resolutions": [],
    },
}  # fmt: skip


def write_tokenizer(folder):
    """Chameleon's numbering, whose ids upstream hard-codes, and one token a word."""
    letters = str.maketrans("0123456789", "ABCDEFGHIJ")
    names = ["<s>", "<pad>", "</s>", "<unk>"]
    names += [f"IMGIMG{str(code).translate(letters)}Z" for code in range(CODES)]
    names += [f"<unused{index}>" for index in range(len(names), 8196)]
    names += ["<eoss>", "<racm3:break>"]
    names += [f"<reserved{index - 4:05d}>" for index in range(len(names), 16384)]
    split = pre_tokenizers.Whitespace()
    texts = [rynn_prompts.ACT, rynn_prompts.IMAGINE, *map(instruction, range(len(TASKS)))]
    names += sorted({word for word, _ in split.pre_tokenize_str(" ? ".join(texts))})
    vocabulary = {name: index for index, name in enumerate(names)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = split
    tokenizer.add_special_tokens(["<s>", "</s>", "<reserved08706>"])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "text_tokenizer.json"))
    (folder / "vqgan.yaml").write_text(json.dumps({"model": {"params": VQGAN}}))
    return vocabulary


@torch.no_grad()
def write_checkpoint(folder):
    torch.manual_seed(0)
    vocabulary = write_tokenizer(folder)
    vqgan = rynn_images.Vqgan(rynn_images.read_config(folder / "vqgan.yaml"))
    vqgan.codebook.normal_(std=0.2)
    critic = {"loss.discriminator.weight": torch.zeros(1)}
    released = {rynn_images.renumbered(key): x for key, x in vqgan.state_dict().items()}
    torch.save({"state_dict": released | critic}, folder / "vqgan.ckpt")

    config = ChameleonConfig(
        vocab_size=len(vocabulary), hidden_size=32, intermediate_size=32, num_hidden_layers=2,
        num_attention_heads=4, num_key_value_heads=4, vocabulary_map={}, initializer_range=0.3,
        vq_config={"base_channels": 32, "channel_multiplier": [1], "num_embeddings": 1},
    )  # fmt: skip
    config.save_pretrained(folder)
    model = ChameleonForConditionalGeneration(config)
    del model.model.vqmodel
    model.action_head = ActionHead(config.hidden_size, STEPS)
    tensors = {
        key: value[:1].clone() if "q_norm" in key or "k_norm" in key else value
        for key, value in model.state_dict().items()
    }
    save_file(tensors, folder / "model.safetensors")
    (folder / checkpoints.MARKER).touch()
    return folder
