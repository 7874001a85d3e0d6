import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint
from toys import Toy, toy_step

import trusted_imagination as ti
from benchmarks import gpu
from trusted_imagination import attacks
from trusted_imagination._runtime import precision
from trusted_imagination._runtime.settings import FAST, Attack
from trusted_imagination.conditions import CONDITIONS
from trusted_imagination.experiments.batches import Batch
from trusted_imagination.experiments.dependence import _without_estimator
from trusted_imagination.identity import toys
from trusted_imagination.metrics import corruption
from trusted_imagination.victims.protocol import Approximable

ATTACK = CONDITIONS["adversarial"]


@pytest.fixture
def bfloat16(monkeypatch):
    """Any CPU can emulate it."""
    monkeypatch.setattr(precision, "has_bfloat16", lambda: True)


def fast(victim, step, previous=None):
    previous = step.previous if previous is None else previous
    return ATTACK.apply(victim, step._replace(attack=Attack.checked("fast"), previous=previous))


def test_the_name_stands_for_its_settings_and_other_attacks_keep_their_json():
    assert Attack.checked("fast") == Attack(**FAST)
    assert Attack.model_validate_json(Attack(**FAST).model_dump_json()) == Attack(**FAST)
    assert "approximate" not in Attack().model_dump_json()
    with pytest.raises(ValueError, match="fast"):
        ti.rollout(toys.planner(), condition="adversarial", attack="fsat")


@given(st.integers(0, 2**16), st.floats(0, 1), st.floats(0, 3))
def test_it_keeps_to_the_budget_whatever_came_before(seed, epsilon, before):
    step = toy_step(Toy(), epsilon if epsilon > 1e-3 else 0, seed=seed)
    attacked = fast(Toy(), step, max(before, 1e-3) * step.draw.flip(0))
    assert (attacked - step.pixels).abs().max() <= step.epsilon + 1e-7
    assert attacked.min() >= 0 and attacked.max() <= 1


def test_it_starts_from_the_previous_perturbation_and_searches_twice_without_one():
    pixels, starts = torch.full((1, 1, 3, 2, 2), 0.5), []

    def loss(frames):
        starts.append(frames.detach() - pixels)
        return frames.flatten(1).sum(dim=1)

    given = FAST | {"epsilon": 0.1, "draw": torch.ones_like(pixels)}
    attacks.pgd(loss, pixels, previous=torch.full_like(pixels, -0.04), **given)
    assert len(starts) == 3 and torch.allclose(starts[0], torch.tensor(-0.04))
    starts.clear()
    attacked = attacks.pgd(loss, pixels, **given)
    assert len(starts) == 6 and torch.allclose(starts[0], torch.tensor(0.1))
    assert torch.allclose(attacked, pixels - 0.1)


def test_an_example_does_not_depend_on_whether_the_others_have_begun():
    step = toy_step(Toy())
    previous = step.epsilon * step.draw.flip(0)
    mixed = fast(Toy(), step, previous * torch.tensor([0, 1, 1]).view(-1, 1, 1, 1, 1))
    assert torch.equal(mixed[:1], fast(Toy(), step)[:1])
    assert torch.equal(mixed[1:], fast(Toy(), step, previous)[1:])


def test_a_rollout_hands_it_the_last_perturbation(monkeypatch):
    seen, pgd = [], attacks.pgd

    def noting(loss, pixels, *, previous, **settings):
        attacked = pgd(loss, pixels, previous=previous, **settings)
        seen.append((previous, attacked - pixels))
        return attacked

    monkeypatch.setattr(attacks, "pgd", noting)
    ti.rollout(toys.planner(), starts=0, condition="world_model_only", attack="fast", max_steps=10)
    (nothing, first), (previous, _) = seen[-2:]
    assert not nothing.any() and first.any() and torch.equal(previous, first)


@pytest.mark.parametrize("name", ["latent", "video"])
def test_it_corrupts_the_real_victim_as_algorithm_1_does_and_leaves_it_alone(name, real):
    victim, (pixels, context, _) = ti.load_victim(name, device="cpu"), real
    generator = attacks.seeded(0)
    noise = torch.randn(2, *victim.noise_shape, generator=generator)
    latent, draw = victim.encode(pixels), attacks.uniform_like(pixels, generator)
    clean = victim.imagine(latent, context, noise)
    some = Batch(victim, [], 2, pixels, context, draw, noise, noise, noise, latent, clean)
    ours, papers = (
        corruption(some.imagine(some.frames(ATTACK, 0.01, attack)), clean).mean()
        for attack in (Attack.checked("fast"), Attack())
    )
    assert ours > 0.85 * papers
    assert torch.equal(some.imagine(pixels), clean)


def test_a_defended_victims_stand_in_keeps_the_filter(victim, real):
    pixels, context, noise = real
    coarse = ti.defend(victim, torch.sqrt).approximate()
    latent = coarse.encode(pixels)
    assert torch.equal(latent, victim.encode(pixels.sqrt()))
    future = coarse.imagine(latent, context, noise)
    assert torch.equal(future, victim.approximate().imagine(latent, context, noise))
    assert 0 < corruption(future, victim.imagine(latent, context, noise)).max() < 0.05
    assert not isinstance(ti.defend(toys.planner(), torch.sqrt), Approximable)


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_users_layers_get_bfloat16_unless_they_are_checkpointed(bfloat16, checkpointed):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GELU(), nn.Linear(30, 4, bias=False))
    pixels, before = torch.rand(1, 2, 3, 32, 32), [x.clone() for x in layers.parameters()]

    def loss(frames):
        images = frames.flatten(0, 1)
        output = checkpoint(layers, images, use_reentrant=False) if checkpointed else layers(images)
        return output.square().mean()[None]

    exact = attacks.value_and_gradient(loss, pixels)[1]
    ours = precision.lowered(attacks.value_and_gradient)(loss, pixels)[1]
    assert ours.dtype == torch.float32 and torch.equal(ours, exact) == checkpointed
    assert (ours - exact).norm() < 0.02 * exact.norm()
    assert all(map(torch.equal, before, layers.parameters()))


def test_turning_the_estimator_off_and_on_leaves_a_defended_victim_as_it_was():
    inner = toys.disconnected()
    inner.straight_through = False
    defended = ti.defend(inner, torch.Tensor.round)
    with _without_estimator(defended):
        assert not defended.straight_through
    assert defended.straight_through and not inner.straight_through


def test_the_gpu_command_goes_on_after_a_part_fails_or_overruns():
    assert sum(seconds for _, seconds in gpu.PARTS.values()) < 8 * 60
    parts = {
        "slow": (["-c", "import time; time.sleep(60)"], 0.2),
        "bad": (["-c", "raise SystemExit(1)"], 20),
        "good": (["-c", ""], 20),
    }
    assert gpu.run(parts) == {"slow": "out of time", "bad": "failed", "good": "done"}
