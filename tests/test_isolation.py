"""Checking, wrapping and auditing change nothing of the user's, also when they raise."""

import contextlib
import functools
import random
import sys
import types

import matplotlib
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import trusted_imagination as ti

FRAMES = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), dtype=np.uint8)
QUICK = {"tests": "detection", "epsilons": 0.1, "attack": {"steps": 1}}
MODEL = None
PACKAGE = types.ModuleType("their_package")


class Restless(nn.Module):
    """A forward pass changes it in every way that it can."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout().eval())
        self.codes = nn.Embedding(2, 4, max_norm=0.1)  # it rescales its weights in place
        self.register_buffer("calls", torch.zeros(()))
        self.last, self.length = None, 0
        self.net[0].bias.requires_grad_(False)
        self.net[0].weight.grad = torch.ones_like(self.net[0].weight)

    def forward(self, pixels):
        self.calls = self.calls + 1
        self.last, self.length = pixels.detach(), len(pixels)
        self.net[0].bias.requires_grad_(True)
        self.net[0].weight.grad.zero_()
        self.net[2].train(self.training)
        return self.net(pixels).mean(dim=(2, 3)) + self.codes(torch.tensor(0))


class Holder(ti.Victim):
    name, image_size, views, noise_shape = "holder", 8, 1, ()

    def embed(self, instruction):
        return torch.zeros(())

    def encode(self, pixels):
        return MODEL(pixels[:, 0])

    def imagine(self, latent, context, noise):
        return latent[:, None]


def state(model):
    tensors = [*model.parameters(), *model.buffers()]
    return {
        "tensors": [(id(x), x.tolist(), x.requires_grad, x.device) for x in tensors],
        "grads": [None if x.grad is None else x.grad.tolist() for x in tensors],
        "training": [each.training for each in model.modules()],
        "attributes": (model.last is None, model.length),
        "torch": (torch.get_rng_state().tolist(), torch.is_grad_enabled(), torch.get_num_threads()),
        "numpy": np.random.get_state()[1].tolist(),  # noqa: NPY002
        "python": random.getstate(),
        "frames": FRAMES.tobytes(),
        "style": (dict(matplotlib.rcParams), matplotlib.colors.to_rgb("b")),
    }


def wrapped(function):
    return ti.wrap(function, image_size=8)


WAYS = {
    "module": wrapped,
    "method": lambda model: wrapped(model.forward),
    "closure": lambda model: wrapped(lambda x: model.forward(x)),
    "default": lambda model: wrapped(lambda x, models=[model]: models[0](x)),
    "partial": lambda model: wrapped(functools.partial(Restless.forward, model)),
    "decorated": lambda model: wrapped(torch.enable_grad()(lambda x: model(x))),
    "global": lambda model: wrapped(lambda x: MODEL(x)),
    "imported": lambda model: wrapped(lambda x: PACKAGE.model(x)),
    "class": lambda model: Holder(),
    "failing": lambda model: wrapped(lambda x: model(x).future),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("training", [True, False])
def test_nothing_changes(way, training, monkeypatch):
    model = Restless() if training else Restless().eval()
    monkeypatch.setattr(sys.modules[__name__], "MODEL", model)
    monkeypatch.setattr(PACKAGE, "model", model, raising=False)
    before = state(model)
    victim = WAYS[way](model)
    sample = ti.read_observations(victim, FRAMES)
    faults = ti.check(victim, sample).faults
    assert state(model) == before
    if way != "failing":
        assert list(faults) == ["state"] * (training and way not in ("module", "method"))
    with pytest.raises(ValueError, match="not conform") if faults else contextlib.nullcontext():
        ti.audit(victim, sample, **QUICK)
    assert state(model) == before


def test_an_interrupt_changes_nothing():
    def interrupted(pixels):
        future = model(pixels)
        if model.calls > 30:
            raise KeyboardInterrupt
        return future

    before = state(model := Restless().eval())
    with pytest.raises(KeyboardInterrupt):
        ti.audit(wrapped(interrupted), FRAMES)
    assert state(model) == before


def test_a_module_in_training_is_audited_in_evaluation_mode():
    class Frugal(nn.Sequential):
        def forward(self, pixels):
            return checkpoint(super().forward, pixels, use_reentrant=False)

    model = Frugal(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout())
    rows = ti.audit(wrapped(model), FRAMES, **QUICK).rows["detection"]
    assert model.training
    assert rows.equals(ti.audit(wrapped(model.eval()), FRAMES, **QUICK).rows["detection"])


def test_a_graph_of_the_users_survives():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3))
    loss = model(torch.ones(1, 3, 8, 8)).sum()
    assert ti.check(wrapped(model), FRAMES)
    loss.backward()


def test_another_device_gets_a_copy():
    model = nn.Conv2d(3, 4, 3)
    for given in (model, model.forward):
        assert next(ti.wrap(given, device="meta").parameters()).is_meta
        assert next(ti.wrap(given, device="cpu").parameters()) is model.weight
    assert model.weight.device.type == "cpu"


def test_inference_mode_is_no_severed_gradient():
    victim = wrapped(nn.Conv2d(3, 4, 3))
    with torch.inference_mode():
        assert ti.check(victim, FRAMES)
        assert torch.is_inference_mode_enabled()
