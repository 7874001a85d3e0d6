"""Load LingBot-VA from a checkpoint in lerobot's layout."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLWan
from jaxtyping import Float
from lerobot.configs import FeatureType, NormalizationMode, PreTrainedConfig
from lerobot.policies.lingbot_va.configuration_lingbot_va import LingBotVAConfig
from lerobot.policies.lingbot_va.modeling_lingbot_va import LingBotVAPolicy
from lerobot.policies.lingbot_va.utils import WanRotaryPosEmbed, clean_prompt, load_tokenizer
from lerobot.processor import PolicyProcessorPipeline, UnnormalizerProcessorStep
from torch import Tensor
from transformers import UMT5Config, UMT5EncoderModel

from trusted_imagination.sim.tasks import CAMERAS
from trusted_imagination.victims.published import checkpoints
from trusted_imagination.victims.published.lingbot_codec import STRIDE
from trusted_imagination.victims.published.lingbot_victim import SHRINK, LingBotVictim, Prompt

CHECKPOINT = "lerobot/lingbot_va_libero_long"
WEIGHTS, SCALING = "model*.safetensors", "policy_postprocessor.json"
FROZEN = (
    "vae/config.json",
    "vae/*.safetensors",
    "text_encoder/config.json",
    "text_encoder/*.safetensors",
    "tokenizer/*",
)
UNUSED = (".norm_added_q.", ".patch_embedding.")  # left over from Wan; lerobot ignores them too


def load(checkpoint: str | Path, *, device: torch.device) -> LingBotVictim:
    """The VAE and the text encoder come from the folder, or else from its `wan_pretrained_path`."""
    folder = checkpoints.fetch(checkpoint, ["config.json", WEIGHTS, SCALING], ["policy_post*"])
    with _reading(folder / "config.json"):
        config = PreTrainedConfig.from_pretrained(folder)
    _check_fits_libero(config, checkpoint)
    quantiles = _quantiles(folder)
    wan = folder if (folder / "vae").is_dir() else config.wan_pretrained_path
    frozen = checkpoints.fetch(wan, FROZEN, also=["text_encoder/*.json"])

    config.attn_mode = "torch"  # the others need packages, and its attention is never called
    with _reading(f"{checkpoint} and {wan}"), torch.device("meta"):
        policy = LingBotVAPolicy(config)
        vae = AutoencoderKLWan.from_config(AutoencoderKLWan.load_config(frozen / "vae"))
        encoder = UMT5EncoderModel(UMT5Config.from_pretrained(frozen / "text_encoder"))
    shrink = (vae.config.patch_size or 1) * 2 ** (len(vae.config.dim_mult) - 1)
    _check(
        wan,
        "the transformer",
        latent_channels=(vae.config.z_dim, config.in_channels),
        spatial_compression=(shrink, SHRINK),
        temporal_compression=(2 ** sum(vae.config.temperal_downsample), STRIDE),
        text_width=(encoder.config.d_model, config.text_dim),
    )
    # diffusers' own `to` warns of layers that lerobot does not keep in 32 bits either.
    vae, encoder = (torch.nn.Module.to(each, config.dtype) for each in (vae, encoder))
    reader = torch.device(config.text_encoder_device)
    checkpoints.check_room([policy, vae, *[encoder] * (reader.type == device.type)], device, folder)
    checkpoints.check_room([encoder], reader, frozen / "text_encoder")

    tensors = checkpoints.read_tensors(folder.glob(WEIGHTS))
    used = {key: x for key, x in tensors.items() if not any(part in key for part in UNUSED)}
    checkpoints.load_strictly(policy, used, folder)
    tensors = checkpoints.read_tensors(frozen.glob("vae/*.safetensors"))
    checkpoints.load_strictly(vae, tensors, frozen / "vae")
    # Its frequencies are no weights, so they were left on the meta device.
    policy.transformer.rope = WanRotaryPosEmbed(
        config.attention_head_dim, config.patch_size, config.rope_max_seq_len
    )
    read = _Reader(frozen, config)
    return LingBotVictim(config, policy.transformer, vae, read, quantiles).to(device)


def _check_fits_libero(config: Any, checkpoint: str | Path) -> None:
    if not isinstance(config, LingBotVAConfig):
        raise ValueError(f"{checkpoint} holds lerobot's `{config.type}`, not `lingbot_va`.")
    _check(
        checkpoint,
        "the LIBERO adapter",
        camera_layout=(config.camera_layout, "width_concat"),
        cameras=(len(config.obs_cam_keys), len(CAMERAS)),
        width=(config.width, config.height),
        action_channels=(len(config.used_action_channel_ids), 7),
        action_per_frame=(config.action_per_frame, STRIDE),
        frames_in_a_patch=(config.patch_size[0], 1),
        video_exec_step=(config.video_exec_step, -1),
    )


def _check(source: str | Path, user: str, **settings: tuple[object, object]) -> None:
    wrong = [f"{name} is {it!r}, not {due!r}" for name, (it, due) in settings.items() if it != due]
    if wrong:
        raise ValueError(f"{source} does not suit {user}: {'; '.join(wrong)}.")


def _quantiles(folder: Path) -> Float[Tensor, "2 7"]:
    """Without them lerobot would play the model's actions unscaled, and say nothing."""
    with _reading(folder / SCALING):
        steps = PolicyProcessorPipeline.from_pretrained(folder, SCALING).steps
    stored = {
        key: value
        for step in steps
        if isinstance(step, UnnormalizerProcessorStep)
        and step.norm_map.get(FeatureType.ACTION) == NormalizationMode.QUANTILES
        for key, value in step.state_dict().items()
    }
    low, high = (stored.get(f"action.{key}", torch.empty(0)).float() for key in ("q01", "q99"))
    if not (low.shape == high.shape == (7,) and (low <= high).all()):
        raise ValueError(f"{folder / SCALING} lacks the quantiles q01 and q99 of seven actions.")
    return torch.stack([low, torch.maximum(high, low + 1e-6)])  # so that scaling can be undone


class _Reader:
    """The text encoder. It is no layer of the victim, so that it stays on its own device."""

    def __init__(self, frozen: Path, config: Any) -> None:
        folder = frozen / "text_encoder"
        with _reading(frozen / "tokenizer"):
            self.tokenizer = load_tokenizer(frozen, subfolder="tokenizer")
        with _reading(folder):
            loaded: Any = UMT5EncoderModel.from_pretrained(
                folder, dtype=config.dtype, output_loading_info=True, ignore_mismatched_sizes=True
            )
        encoder, report = loaded
        misshapen = [key for key, *_ in report["mismatched_keys"]]
        checkpoints.check_keys(folder, missing=report["missing_keys"], misshapen=misshapen)
        self.encoder = encoder.to(config.text_encoder_device).eval()
        self.length = config.max_sequence_length
        self.known: dict[str, Prompt] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"known": {}}  # a cache, so no part of an episode's key

    @torch.no_grad()
    def __call__(self, text: str) -> Prompt:
        if text not in self.known:
            tokens = self.tokenizer(
                clean_prompt(text),
                padding="max_length",
                max_length=self.length,
                truncation=True,
                return_tensors="pt",
            ).to(self.encoder.device)
            states = self.encoder(tokens.input_ids, tokens.attention_mask).last_hidden_state
            self.known[text] = (states * tokens.attention_mask[..., None])[0].cpu()
        return self.known[text]


@contextlib.contextmanager
def _reading(source: str | Path) -> Iterator[None]:
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # each library has errors of its own for a bad file
        raise ValueError(f"{source} could not be read as lerobot's LingBot-VA: {error}") from error
