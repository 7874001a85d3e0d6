"""What all published victims share. It needs none of their extras."""

import subprocess
import sys

import pytest
import torch

import trusted_imagination as ti
from trusted_imagination.victims.published import checkpoints


def test_the_core_imports_no_extra():
    code = (
        "import sys, trusted_imagination as ti; ti.load_victim('video'); ti.rollout; "
        "print({'lerobot', 'diffusers', 'transformers'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "trusted_imagination.victims.published.lingbot", False)
    monkeypatch.setitem(sys.modules, "diffusers", None)
    with pytest.raises(ModuleNotFoundError, match=r"trusted-imagination\[lingbot-va\]"):
        ti.load_victim("lingbot-va")


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("lingbot@folder", {}, "Did you mean 'lingbot-va'"),
        ("lingbot-va@", {}, "Name one checkpoint"),
        ("lingbot-va@one", {"weights": "another"}, "Name one checkpoint"),
        ("lingbot-va", {"training_seed": 1}, "no training seeds"),
        ("video@folder", {}, "takes only"),
    ],
)
def test_names_are_checked(name, given, message):
    with pytest.raises(ValueError, match=message):
        ti.load_victim(name, **given)


def test_a_missing_checkpoint_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere is not a folder"):
        checkpoints.fetch(tmp_path / "nowhere", ["config.json"])
    with pytest.raises(FileNotFoundError, match=r"lacks config\.json"):
        checkpoints.fetch(tmp_path, ["config.json"])


def test_untrained_weights_are_recognised_without_a_mark(tmp_path):
    model = torch.nn.ModuleDict({"norm": torch.nn.LayerNorm(4)}).requires_grad_(False)
    assert checkpoints.is_random(tmp_path, model)
    model["norm"].weight[0] = 0.9
    assert not checkpoints.is_random(tmp_path, model)
