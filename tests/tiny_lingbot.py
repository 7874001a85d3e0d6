"""A tiny LingBot-VA with random weights, saved by lerobot, diffusers and transformers."""

import string

import torch
from diffusers import AutoencoderKLWan
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.lingbot_va.configuration_lingbot_va import LingBotVAConfig
from lerobot.policies.lingbot_va.modeling_lingbot_va import LingBotVAPolicy
from transformers import T5Tokenizer, UMT5Config, UMT5EncoderModel

from trusted_imagination.victims.published.checkpoints import MARKER

CAMERAS = ["observation.images.image", "observation.images.image2"]
TEXT = 16


def stirred(module):
    """Gains start at one and biases at zero, where forgetting them would go unnoticed."""
    for parameter in module.requires_grad_(False).parameters():
        if parameter.squeeze().ndim == 1:
            parameter += 0.1 * torch.randn_like(parameter)
    return module


def save_frozen(folder):
    vae = AutoencoderKLWan(
        base_dim=4,
        z_dim=48,
        num_res_blocks=1,
        is_residual=True,
        in_channels=12,
        out_channels=12,
        patch_size=2,
        scale_factor_spatial=16,
        latents_mean=(0.1 * torch.randn(48)).tolist(),
        latents_std=(0.2 + 0.2 * torch.rand(48)).tolist(),
    )
    stirred(vae).save_pretrained(folder / "vae")
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase]
    tokenizer = T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    tokenizer.save_pretrained(folder / "tokenizer")
    sizes = {"d_model": TEXT, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    encoder = UMT5EncoderModel(UMT5Config(vocab_size=len(pieces), **sizes))
    stirred(encoder).save_pretrained(folder / "text_encoder")


@torch.random.fork_rng(devices=[])
def save(folder, **settings):
    """Writes `folder/policy`, which it returns, and the `folder/wan` that it names."""
    torch.manual_seed(0)
    save_frozen(folder / "wan")
    tiny = {
        "num_layers": 2,
        "num_attention_heads": 2,
        "attention_head_dim": 12,
        "ffn_dim": 32,
        "freq_dim": 16,
        "text_dim": TEXT,
        "max_sequence_length": 64,
        "height": 64,
        "width": 64,
        "attn_window": 4,  # two chunks, so that the third pushes the first out of the cache
        "num_inference_steps": 3,
        "action_num_inference_steps": 3,
        "image_hflip": True,
        "dtype": torch.float32,
    }
    config = LingBotVAConfig(
        input_features={key: PolicyFeature(FeatureType.VISUAL, (3, 128, 128)) for key in CAMERAS},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (7,))},
        wan_pretrained_path=str(folder / "wan"),
        device="cpu",
        **tiny | settings,
    )
    stirred(LingBotVAPolicy(config)).save_pretrained(folder / "policy")
    quantiles = {"q01": -0.2 - 0.3 * torch.rand(7), "q99": 0.1 + 0.3 * torch.rand(7)}
    for processor in make_pre_post_processors(config, dataset_stats={"action": quantiles}):
        processor.save_pretrained(folder / "policy")
    (folder / "policy" / MARKER).touch()
    return folder / "policy"
