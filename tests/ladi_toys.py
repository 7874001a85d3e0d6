"""A stand-in for LaDi-WM's checkout and checkpoint: our own linear toys behind upstream's names.

Each toy denoiser knows its clean answer whatever the noise, so the adapter's results are known.
"""

import json

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import nn
from transformers import PreTrainedTokenizerFast, SiglipConfig

from trusted_imagination.victims.published import checkpoints, ladi_checkout

WIDTH, PATCHES, FRAMES = 8, 4, 6


class World(nn.Module):
    tube_size, img_size, in_channel = FRAMES, PATCHES, WIDTH

    def __init__(self, **_):
        super().__init__()
        self.drift, self.push = nn.Linear(WIDTH, WIDTH), nn.Linear(7, WIDTH)

    def change(self, seen, actions):
        return self.drift(seen.mean(dim=1, keepdim=True)) + self.push(actions)[:, :, None]

    def forward(self, noisy, other, known, levels):
        return [-self.change(seen, known[3]) for seen in known[:2]]


class Patches(nn.Conv2d):
    def forward_features(self, images):
        return {"x_norm_patchtokens": self(images).flatten(2).mT}


class Policy(nn.Module):
    act_shape, max_seq_len, num_views, sampling_step = (7, 7), 4, 2, 2

    def __init__(self, siglip, track_cfg, **_):
        super().__init__()
        self.obs_shapes, self.siglip = {"rgb": (3, 128, 128)}, siglip
        self._setup_track(**track_cfg)
        self.dino = Patches(3, WIDTH, 8, 8)
        self.dino_processor = self.siglip_processor = lambda x: F.avg_pool2d(x, 8)
        self.image_encoders = nn.ModuleList(nn.Linear(WIDTH, 2) for _ in range(2))
        self.img_patch_pos_embed = nn.Parameter(torch.randn(1, 4 * PATCHES, 2))
        self.out = nn.Linear((4 + FRAMES) * (4 * PATCHES * 2 + 9) + WIDTH, 49)

    def _setup_track(self, **_):
        raise AssertionError("Upstream's would unpickle a file.")

    def forward_sample2(self, noisy, level, tokens, text, states):
        text = self.siglip.get_text_features(self.tokenizer(text)["input_ids"])[1]
        known = torch.cat([x.flatten(1) for x in (tokens, text, *states.values())], dim=1)
        clean = self.out(known).view_as(noisy).tanh()
        return -clean, 0.9 * (noisy - (1 - level) * clean) / level  # some noise survives


def write_checkout(folder):
    (policy, kind), (world, other) = ladi_checkout.POLICY, ladi_checkout.WORLD_MODEL
    texts = {
        world.replace(".", "/") + ".py": f"from ladi_toys import World as {other}",
        policy.replace(".", "/") + ".py": (
            "from ladi_toys import Policy\n"
            "AutoModel = AutoTokenizer = None\n"
            f"class {kind}(Policy):\n"
            "    def __init__(self, **config):\n"
            "        super().__init__(AutoModel.from_pretrained(''), **config)"
        ),
        ladi_checkout.WORLD_CONFIG: "trans_cfg: {}",
    }
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def write_checkpoint(folder, checkout):
    torch.manual_seed(0)
    words = ["<pad>", "<unk>", "SCENE5", "mug", "stove"]
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", model_max_length=64
    ).save_pretrained(folder / "siglip")
    tower = {"hidden_size": WIDTH, "intermediate_size": 8, "num_hidden_layers": 1}
    tower["num_attention_heads"] = 2
    siglip = SiglipConfig(
        text_config=tower | {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": 0},
        vision_config=tower | {"patch_size": 8, "image_size": 32},
    )
    siglip.save_pretrained(folder / "siglip")
    config = {
        "states": ladi_checkout.STATES,
        "model_cfg": {
            "track_cfg": {"track_fn": "/on/the/trainer's/machine"},
            "language_encoder_cfg": {"network_name": "MLPEncoder"},
            "obs_cfg": {"extra_states": "${states}"},
        },
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    policy = ladi_checkout.build(checkout, folder / "config.yaml", None, siglip)
    torch.save(policy.state_dict() | {"track.eps": torch.zeros(())}, folder / "model_best.ckpt")
    (folder / checkpoints.MARKER).touch()
    return folder
