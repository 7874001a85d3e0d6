"""Each fault is built into a small model, and the check must name that one."""

import numpy as np
import pytest
import torch
from latent_toys import Able, scenes
from torch import nn

import trusted_imagination as ti

FRAMES = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), dtype=np.uint8)


def network(*middle):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return nn.Sequential(nn.Conv2d(3, 4, 3), *middle, nn.Tanh(), nn.Flatten())


NET = network()


def checked(function, **options):
    return ti.check(ti.wrap(function, image_size=8, **options), FRAMES)


def remembering(count):
    seen = []

    def imagine(pixels):
        seen.append(NET(pixels))
        return seen[-1] + sum(each.detach() for each in seen[-count - 1 : -1])

    return imagine


def caching():
    cache = {}
    return lambda pixels: cache.setdefault("first", NET(pixels))


FAULTS = {
    "detached": (lambda x: NET(x).detach(), "gradient", "Severed gradient"),
    "no_grad": (torch.no_grad()(NET.forward), "gradient", "Severed gradient"),
    "inference": (torch.inference_mode()(NET.forward), "gradient", "Severed gradient"),
    "bytes": (lambda x: NET((255 * x).byte() / 255), "gradient", "Severed gradient"),
    "rounded": (lambda x: NET((255 * x).round() / 255), "gradient", "Severed gradient"),
    "numpy": (lambda x: NET(torch.tensor(x.numpy())), "gradient", "Severed gradient"),
    "root": (lambda x: NET(x) + (0 * x).sum().sqrt(), "gradient", "not finite"),
    "last frame": (remembering(1), "state", "Hidden state"),
    "every frame": (remembering(99), "state", "Hidden state"),
    "first frame": (caching(), "state", "hidden state"),
    "torch noise": (lambda x: NET(x + 0.1 * torch.randn_like(x)), "noise", "Unseeded noise"),
    "numpy noise": (lambda x: NET(x) + np.random.rand(), "noise", "Unseeded noise"),  # noqa: NPY002
    "offset noise": (lambda x: NET(x) + 1e4 + 0.1 * torch.rand(144), "noise", "Unseeded noise"),
    "own noise": (lambda x: NET(x) + np.random.default_rng().random(), "state", "unseeded noise"),
    "batch mean": (lambda x: NET((x - x.mean()) / 0.3), "batch", "Coupled batch"),
    "first only": (lambda x: NET(x[:1]).expand(len(x), -1), "batch", "Coupled batch"),
    "divided": (lambda x: NET((x / 255 - 0.45) / 0.22), "pixel_range", "Wrong pixel range"),
    "clipped": (lambda x: NET((2 * x - 1).clamp(0, 1)), "pixel_range", "Wrong pixel range"),
    "in place": (lambda x: NET(x.sub_(0.5)), "inputs", "overwrites"),
    "dictionary": (lambda x: {"z": NET(x)}, "output", "returns a dict"),
    "no batch": (lambda x: NET(x)[0], "output", "batch of one"),
    "nan": (lambda x: NET(x).log(), "output", "non-finite"),
    "channels last": (lambda x: NET(x.movedim(1, -1)), "output", "raises RuntimeError"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_no_other(fault):
    function, check, words = FAULTS[fault]
    found = checked(function)
    assert not found and list(found.faults) == [check] and words in found.faults[check]


@pytest.mark.parametrize(
    ("function", "check"),
    [
        (lambda x: NET(x).detach() + 0.01 * NET(x), "gradient"),
        (lambda x: NET((x + 1) / 2), "pixel_range"),
        (lambda x: NET[0](255 * x), "pixel_range"),
    ],
)
def test_a_likely_fault_is_a_warning(function, check):
    found = checked(function)
    assert found and found.table.query("verdict == 'warning'").check.tolist() == [check]


@pytest.mark.parametrize(
    "function",
    [
        NET,
        network(nn.BatchNorm2d(4), nn.Dropout()).forward,
        lambda x: NET((x - 0.45) / 0.22),
        lambda x, context=0.5, noise=0: NET(x - context + noise),
    ],
)
def test_a_sound_model_passes_everything(function):
    assert set(checked(function).table.verdict) == {"passed"}


def test_noise_that_is_passed_in_conforms():
    assert checked(lambda x, noise: NET(x) + noise, noise_shape=[144])
    with pytest.raises(ValueError, match="noise_shape"):
        checked(lambda x, noise: NET(x) + noise)


@pytest.mark.parametrize("place", ["encode", "imagine"])
def test_the_severed_half_is_named(place):
    halves = {"encode": NET, "imagine": torch.sin}
    halves[place] = torch.no_grad()(halves[place].__call__)
    assert f"`{place}`" in checked(halves["imagine"], encode=halves["encode"]).faults["gradient"]


def test_a_model_in_training_keeps_its_statistics():
    model = network(nn.BatchNorm2d(4))
    victim = ti.wrap(model, image_size=8).train()
    assert ".eval()" in ti.check(victim, FRAMES).faults["state"]
    assert model[1].num_batches_tracked == 0


def test_the_check_leaves_the_users_seeds_alone():
    before = torch.get_rng_state()
    checked(FAULTS["torch noise"][0])
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("method", "wrong", "words"),
    [
        ("decode", lambda self, z: 2 * Able.decode(self, z) - 1, "Wrong pixel range"),
        ("execute", lambda self, latent, imagined, context: latent, "`execute` must give"),
    ],
)
def test_an_optional_method_is_checked(method, wrong, words):
    assert ti.check(Able(), scenes())
    assert (
        words in ti.check(type("Wrong", (Able,), {method: wrong})(), scenes()).faults["abilities"]
    )


@pytest.mark.parametrize("name", ["latent", "video", "token"])
def test_the_reference_victims_conform(name):
    found = ti.check(name)
    assert set(found.table.verdict) == {"passed"}, found
