"""Build LaDi-WM's networks from the user's checkout. Its code has no licence, so none is here."""

import contextlib
import importlib
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from omegaconf import OmegaConf
from ruamel.yaml import YAML, YAMLError
from torch import nn
from transformers import SiglipConfig, SiglipModel

VARIABLE = "LADI_WM_CHECKOUT"
POLICY = "ladiwm.policy.diff_vitl_dino_siglip_with_wm5", "BCViLTPolicyDiff_DINO_SIGLIP_WM5"
WORLD_MODEL = "ladiwm.model.dit_action", "DiffusionTransformer"
WORLD_CONFIG = "conf/train_track_transformer/libero_diff_transformer_action.yaml"
STATES = ["joint_states", "gripper_states"]


def locate(checkout: str | Path | None) -> Path:
    advice = "Clone github.com/GuHuangAI/LaDiWM (commit e171deb)"
    if not (named := checkout or os.environ.get(VARIABLE)):
        raise FileNotFoundError(f"`ladi-wm` runs upstream's code. {advice}, and set {VARIABLE}.")
    folder = Path(named).expanduser().resolve()
    for module, _ in (POLICY, WORLD_MODEL):
        if not (file := folder / f"{module.replace('.', '/')}.py").exists():
            raise FileNotFoundError(f"{file} is missing, so this is not LaDi-WM's code. {advice}.")
    return folder


def build(checkout: Path, config: Path, world_config: Path | None, siglip: SiglipConfig) -> Any:
    """Upstream's policy, untrained, with its world model as `track.transformer`.

    Its constructor would unpickle other files and download SigLIP. The policy's own checkpoint
    holds all those weights, so here it reads nothing.
    """
    policy = _section(config, "model_cfg")
    policy.update(load_path=None, dino_preweight=None)
    try:
        trained_from = Path(str(policy["track_cfg"]["track_fn"]), "config.yaml")
        # Upstream passes the encoder's name to `eval`.
        kinds = policy["language_encoder_cfg"]["network_name"], policy["obs_cfg"]["extra_states"]
    except (KeyError, TypeError) as error:
        raise ValueError(f"{config} is not the configuration of a LaDi-WM policy.") from error
    if kinds != ("MLPEncoder", STATES):
        raise ValueError(f"{config} must name MLPEncoder and the states {STATES}, not {kinds}.")
    world_config = world_config or (
        trained_from if os.path.isfile(trained_from) else checkout / WORLD_CONFIG  # noqa: PTH113
    )
    world = _section(world_config, "trans_cfg") | {"load_from": None}

    with _importable(checkout):
        module, dit = (importlib.import_module(name) for name, _ in (POLICY, WORLD_MODEL))

    def track(self: nn.Module, **_: object) -> None:
        self.track = nn.ModuleDict({"transformer": getattr(dit, WORLD_MODEL[1])(**world)})

    kind = getattr(module, POLICY[1])
    untrained = SimpleNamespace(from_pretrained=lambda _: SiglipModel(siglip))
    nothing = SimpleNamespace(from_pretrained=lambda _: None)
    with (
        mock.patch.object(kind, "_setup_track", track),
        mock.patch.multiple(module, AutoModel=untrained, AutoTokenizer=nothing),
    ):
        built = kind(**policy)
    for layer in built.modules():
        if hasattr(layer, "attention_output"):
            layer.register_forward_hook(_forget_attention)
    return built


def _section(path: Path, name: str) -> dict[str, Any]:
    try:
        whole = OmegaConf.create(YAML(typ="safe", pure=True).load(path))
        section: Any = OmegaConf.to_container(whole[name], resolve=True)
        return dict(section)
    except (YAMLError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} has no usable `{name}`, so it is not LaDi-WM's.") from error


@contextlib.contextmanager
def _importable(checkout: Path) -> Iterator[None]:
    """Only for a while: the checkout also holds a `libero` of its own, which would hide ours."""
    if (loaded := sys.modules.get(POLICY[0])) and checkout not in Path(
        str(loaded.__file__)
    ).parents:
        raise ValueError(f"This process already runs LaDi-WM's code from {loaded.__file__}.")
    paths = [str(checkout), str(checkout / "third_party/robomimic")]
    with mock.patch.object(sys, "path", paths + sys.path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "xFormers")
        yield


def _forget_attention(layer: Any, *_: object) -> None:
    """Upstream keeps its last maps and sizes: a gradient's memory, and a change of digest."""
    layer.seq_len = layer.num_elements = None
    layer.attention_output = dict.fromkeys(layer.attention_output)
    for part in layer.modules():
        vars(part).pop("att_weights", None)
