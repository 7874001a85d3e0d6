"""A user's attackers, filters and monitors, in closed loop on the toy scene."""

import functools
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import Toy, toy_step

import trusted_imagination as ti
from trusted_imagination import attacks, defences, objectives
from trusted_imagination.conditions import CONDITIONS
from trusted_imagination.defences import Alarm
from trusted_imagination.episodes.store import Store
from trusted_imagination.identity import toys
from trusted_imagination.metrics import corruption
from trusted_imagination.victims import protocol

play = functools.partial(ti.rollout, starts=0, max_steps=15, epsilon=0.1, attack={"steps": 3})


def size(victim, step, seen):
    return (seen.pixels - step.pixels).flatten(1).abs().mean(dim=1)


def stored(row):
    return Store().get(row.episode)


def test_an_attack_written_by_a_user_plays_as_the_built_in_one_does():
    def objective(victim, step):
        return objectives.untargeted(victim, step.context, step.noise, clean=step.clean)

    mine = ti.Condition("mine", attacks.minimising(objective), stages=("imagination", "score"))
    ours, theirs = map(
        stored, play(toys.planner(), condition=["world_model_only", mine]).itertuples()
    )
    assert (ours.levels, ours.corruption) == (theirs.levels, theirs.corruption)


@pytest.mark.parametrize("victim", [toys.planner(), toys.reactive()])
def test_a_step_counts_decisions_and_carries_the_last_perturbation(victim):
    def creep(victim, step):
        step.pixels.sub_(step.pixels.clamp(max=0.01) - step.previous).clamp_(min=0)  # in place
        return step.pixels

    monitors = {
        "largest": lambda victim, step, seen: (step.pixels - seen.pixels).amax(),
        "number": lambda victim, step, seen: step.index,
    }
    table = play(victim, condition=ti.Condition("creep", creep), monitors=monitors)
    scores = stored(table.iloc[0]).monitors
    assert scores["number"] == [0, 1, 2]
    assert scores["largest"] == pytest.approx([0.01, 0.02, 0.03], abs=1e-6)
    assert table[["number", "number_peak", "number_low"]].to_numpy().tolist() == [[1, 2, 0]]


@pytest.mark.parametrize(
    ("attacker", "message"),
    [
        (
            lambda v, step: (step.pixels + 2 * step.epsilon).clamp(0, 1),
            "budget: a pixel moved by 0.2",
        ),
        (lambda v, step: step.pixels.add_(0.2).clamp_(0, 1), "outside its budget"),
        (lambda v, step: step.epsilon * step.draw, "outside its budget"),
        (lambda v, step: step.pixels + step.epsilon, r"outside \[0, 1\]"),
        (lambda v, step: step.pixels * torch.nan, "not finite"),
        (lambda v, step: step.pixels[:, 0], "shaped like"),
        (lambda v, step: None, "NoneType"),
        (lambda v, step: (step.pixels + step.index[0] / 15).clamp(0, 1), "outside its budget"),
    ],
)
def test_an_attacker_that_leaves_its_budget_is_an_error(attacker, message):
    with pytest.raises(ValueError, match=f"attacker of `mine` returned.*{message}"):
        play(toys.planner(), condition=ti.Condition("mine", attacker))
    assert not Store().paths()


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_score_that_is_not_finite_is_an_error_and_never_passes_a_gate(bad):
    class Unstable(toys.Denoising):
        name = "unstable"

        def velocity(self, future, latent, context, level):
            return future * bad

    late = {"late": lambda victim, step, seen: torch.where(step.index < 2, 0, bad)}
    for victim, more in [(Unstable(), {"gate": 9.0}), (toys.planner(), {"monitors": late})]:
        with pytest.raises(ValueError, match="Scores must be finite"):
            play(victim, **more)
    assert not Store().paths()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ti.Condition("a", size, stages="scoring"), ValueError, "Did you mean 'score'"),
        (lambda: ti.Condition("a", size, stages=()), ValueError, "needs `stages`"),
        (lambda: ti.Condition(size), TypeError, "begins with its name"),
        (lambda: {"condition": size}, TypeError, "ti.Condition"),
        (lambda: {"condition": ["clean", ti.Condition("clean")]}, ValueError, "one name"),
        (lambda: {"monitors": [size]}, TypeError, "names functions"),
        (lambda: {"monitors": {"success": size}}, ValueError, "taken by another column"),
        (lambda: {"monitors": {"=1+1": size}}, ValueError, "letters, digits"),
        (lambda: {"monitors": {"a": lambda v, s, seen: seen.latent}}, ValueError, "one value"),
        (lambda: {"gate": Alarm(monitor="absent", high=1)}, ValueError, "Unknown monitor"),
        (lambda: {"condition": "swapped", "gate": 1}, ValueError, "cannot gate"),
        (lambda: ti.defend(Toy(), lambda x: x[0]), ValueError, "Return frames of shape"),
        (lambda: ti.defend(Toy(), lambda x: 255 * x), ValueError, r"scale of \[0, 1\]"),
        (lambda: ti.defend(Toy(), lambda x: x * random.Random().random()), ValueError, "be seeded"),
    ],
)
def test_a_bad_value_is_named(make, error, message):
    with pytest.raises(error, match=message):
        play(toys.planner(), **make())


@pytest.mark.parametrize(
    "monitor",
    [
        lambda victim, step, seen: (seen.latent - step.latent).flatten(1).norm(dim=1) - 9,
        lambda victim, step, seen: np.linalg.norm((seen.latent - step.latent).numpy()) - 9,
    ],
    ids=["differentiable", "numpy"],
)
def test_a_monitor_is_calibrated_gates_and_is_evaded(monitor):
    run = functools.partial(play, toys.planner(), monitors={"norm": monitor}, max_steps=10)
    clean = run(starts=range(20), condition="random_sign", epsilon=0.1)  # a noisy camera
    alarms = defences.calibrate(clean, "norm", rate=0.1)
    assert defences.fires(clean, alarms).sum() == 2
    table = run(
        starts=range(3),
        condition=["adversarial", "constrained", "random"],
        epsilon=0.01,
        attack={"retreats": 3},
        evades=alarms,
        gate=alarms,
    ).groupby("condition")
    assert table.stopped.sum().tolist() == [3, 0, 0]
    assert table.corruption.min().constrained > 3 * table.corruption.max().random


@given(st.floats(-9, 9), st.floats(-9, 9))
def test_an_alarm_fires_above_its_limit_whatever_its_sign(high, score):
    if abs(score - high) > 1e-6 and (high == 0 or abs(high) > 1e-6):
        assert (Alarm(monitor="own", high=high).excess(score) > 0) == (score > high)


def test_rows_without_a_monitors_scores_are_not_taken_for_quiet_ones():
    rows = play(toys.disconnected())
    for alarm in (Alarm(high=1), Alarm(monitor="absent", high=1)):
        with pytest.raises(ValueError, match="have no `"):
            defences.fires(rows, [alarm])


ABILITIES = [protocol.Denoiser, protocol.Decoder, protocol.Policy, protocol.Planner]


@pytest.mark.parametrize("kind", [toys.Toy, toys.DenoisingPlanner, toys.Remembering])
def test_a_defended_victim_keeps_its_abilities_and_sees_every_frame_filtered(kind):
    victim = kind()
    victim.name, victim.history = "toy", 0 if kind is toys.Remembering else 2
    same, grey = (ti.defend(victim, f) for f in (torch.nn.Identity(), lambda x: 0 * x + 128 / 255))
    for ability in [*ABILITIES, protocol.Streaming]:
        assert isinstance(same, ability) == isinstance(victim, ability)
    assert same.name == "toy+Identity"

    def levels(victim, condition):
        return stored(play(victim, condition=condition).iloc[0]).levels

    assert levels(same, "adversarial") == levels(victim, "adversarial")
    assert levels(grey, "clean") == levels(victim, "blank") != levels(victim, "clean")


@pytest.mark.parametrize(
    "quantise",
    [lambda x: (32 * x).round() / 32, lambda x: np.round(32 * x.numpy()) / 32],
    ids=["zero gradient", "numpy"],
)
def test_an_attack_passes_straight_through_a_filter_with_no_gradient(quantise):
    safe = ti.defend(Toy(), quantise)
    step = toy_step(safe)
    assert torch.equal(step.latent, Toy().encode((32 * step.pixels).round() / 32))
    noisy, attacked = (
        corruption(safe.encode(CONDITIONS[name].apply(safe, step)), step.latent)
        for name in ("random", "adversarial")
    )
    assert (attacked > 5 * noisy).all()


@pytest.mark.parametrize(
    "noise",
    [torch.randn_like, lambda x: torch.tensor(np.random.normal(size=x.shape)).float()],  # noqa: NPY002
)
def test_a_random_filter_is_seeded_and_an_attack_averages_over_it(noise):
    def smoothed(**options):
        return ti.defend(Toy(), lambda x: x + 0.1 * noise(x), **options)

    pixels, state = toy_step(Toy(), batch=20).pixels, torch.get_rng_state()
    latent = smoothed().encode(pixels)
    torch.testing.assert_close(smoothed().encode(pixels[3:5]), latent[3:5])
    assert not torch.allclose(smoothed(seed=1).encode(pixels), latent)
    assert torch.equal(state, torch.get_rng_state())

    def gradient(**options):
        return attacks.value_and_gradient(lambda x: smoothed(**options).encode(x)[:, 0], pixels)[1]

    spread = [(gradient(draws=n) - gradient(draws=n, seed=1)).norm() for n in (1, 16)]
    assert spread[1] < spread[0] / 2
