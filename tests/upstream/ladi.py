"""Run LaDi-WM's own code on random weights, and save both. It needs upstream's versions.

Arguments: the checkout, and a folder with `inputs.npz` and SigLIP's tokenizer in `siglip`.
"""

import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from omegaconf import OmegaConf
from transformers import SiglipConfig, SiglipModel

checkout, folder = (Path(each).resolve() for each in sys.argv[1:3])
sys.path[:0] = [str(checkout), str(checkout / "third_party/robomimic")]
sys.dont_write_bytecode = True
os.chdir(folder)


def shake(module):
    """Upstream starts its gates at zero, which would hide most of the world model."""
    for tensor in module.parameters():
        tensor += 0.02 * torch.randn_like(tensor)


def make_siglip():
    tower = {"num_hidden_layers": 1, "intermediate_size": 64}
    model = SiglipModel(SiglipConfig(text_config=tower, vision_config=tower))
    shutil.copytree("siglip", "google/siglip-base-patch16-224")  # found before the hub's
    model.save_pretrained("google/siglip-base-patch16-224")
    model.config.save_pretrained("siglip")
    # The edit of transformers that upstream's README asks for, which its text path needs too.
    SiglipModel.get_image_features = lambda self, *args, **more: self.vision_model(*args, **more)
    SiglipModel.get_text_features = lambda self, *args: self.text_model(*args)


def make_world_model():
    from ladiwm.utils.build_utils import construct_class_by_name as construct

    config = OmegaConf.load(next(checkout.glob("conf/train_track_transformer/*.yaml")))
    config.vae_cfg.enc_config.pre_weight = None
    config.trans_cfg.update(n_layers=2, dim=32)
    parts = {"vae": construct(**config.vae_cfg), "transformer": construct(**config.trans_cfg)}
    Path("world").mkdir()
    construct(**OmegaConf.to_container(config.model_cfg, resolve=True), **parts).save(
        "world/model_best.ckpt"
    )
    OmegaConf.save(config, "world/config.yaml")


def make_policy():
    from ladiwm.policy import BCViLTPolicyDiff_DINO_SIGLIP_WM5

    config = OmegaConf.load(next(checkout.glob("conf/train_bc/*.yaml")))
    config.model_cfg.track_cfg.track_fn = str(folder / "world")
    config.model_cfg.spatial_transformer_cfg.update(num_layers=1, head_output_size=8)
    policy = BCViLTPolicyDiff_DINO_SIGLIP_WM5(**{**config.model_cfg, "dino_preweight": None})
    shake(policy)
    policy.save("model_best.ckpt")
    OmegaConf.save(config, "config.yaml")
    return policy


def recorded(owner, name, into):
    function = getattr(owner, name)

    def spy(*args, **more):
        into.append(function(*args, **more))
        return into[-1].clone()

    return mock.patch.object(owner, name, spy)


@torch.no_grad()
def main():
    torch.manual_seed(0)
    make_siglip()
    make_world_model()
    policy, given = make_policy(), np.load("inputs.npz")
    found, previous = {}, torch.zeros(1, 6, 7)
    # The loop of upstream's `rollout_text2_loop`, on given observations.
    for step, (pixels, joints) in enumerate(zip(given["pixels"], given["joints"])):  # noqa: B905
        draws, latents, futures = [], [], []
        states = {"joint_states": joints[None, :7], "gripper_states": joints[None, 7:]}
        text = [str(given["task"]).replace("_", " ")]
        with (
            recorded(torch, "randn", draws),
            recorded(policy, "extract_latent", latents),
            recorded(policy.track, "sample_from_latent", futures),
        ):
            *_, plan = policy.act(pixels[None], text, states, previous, torch.ones(1) * (step > 0))
        each = {
            "previous": previous,
            "noise": torch.cat(draws[:4], dim=2).view(1, 6, 2, 162, -1).float(),
            "action_noise": draws[4],
            "latent": torch.stack(latents, dim=2)[:, -1],
            "imagined": torch.stack(futures, dim=2),
            "plan": plan,
        }
        found.update({f"{step}/{key}": value.numpy() for key, value in each.items()})
        previous = plan[:, 1:]
    np.savez("outputs.npz", **found)


main()
