"""The evading attackers, the defences, and the experiments that set them on each other."""

import numpy as np
import pandas as pd
import pytest
import torch
from latent_toys import Able, Discrete, Mirror, scenes
from result_notebooks import defined
from toys import Toy, toy_episode, toy_problem, toy_step

from trusted_imagination import attacks, defences, objectives
from trusted_imagination.defences import Alarm
from trusted_imagination.detector import surprise
from trusted_imagination.experiments.evasion import challenge, latency
from trusted_imagination.experiments.soundness import vary
from trusted_imagination.metrics import corruption

GREY = torch.full((2, 2, 3, 4, 4), 128 / 255)


def draw(pixels):
    return attacks.uniform_like(pixels, torch.Generator().manual_seed(0))


def change(pixels):
    return (pixels - GREY).flatten(1).abs().amax(dim=1)


@pytest.mark.parametrize("rounded", [False, True])
def test_each_example_retreats_no_further_than_it_must(rounded):
    def loss(pixels):  # it always pulls outward, and an alarm costs 1
        alarm = change(pixels) > torch.tensor([0.06, 0.001])
        return alarm.float() - (pixels - GREY).flatten(1).mean(dim=1)

    settings = {"epsilon": 0.1, "draw": torch.ones_like(GREY), "rounded": rounded}
    assert (change(attacks.pgd(loss, GREY, **settings)) > 0.09).all()
    careful = attacks.pgd(loss, GREY, retreats=3, **settings)
    assert change(careful).tolist() == [pytest.approx(0.05, abs=1 / 255), 0]
    assert torch.allclose(255 * careful, (255 * careful).round(), atol=1e-3) == rounded


def test_an_evader_of_surprise_leaves_itself_a_way_back_even_at_the_first_look():
    victim, (pixels, context, noise) = Toy(), toy_problem()
    clean = victim.imagine(victim.encode(pixels), context, noise)
    nothing = torch.full_like(clean[:, 0], torch.nan)

    def drift(high):
        alarms = [Alarm(monitor="surprise", high=high)]
        step = toy_step(victim)._replace(evades=alarms, expected=nothing)
        loss = objectives.constrained(victim, step)
        attacked = attacks.pgd(loss, pixels, epsilon=0.03, draw=draw(pixels), retreats=3)
        return surprise(clean[:, 0], victim.imagine(victim.encode(attacked), context, noise)[:, 0])

    assert (drift(high=9) > 0.3).all()
    assert ((drift(high=0.3) > 0.1) & (drift(high=0.3) < 0.3)).all()


def test_the_reverser_turns_the_plan_round_as_far_as_the_alarm_lets_it():
    victim, (pixels, context, noise) = Toy(), toy_problem()
    latent = victim.encode(pixels)

    def arm(seen):
        own = context._replace(actions=victim.propose(seen, context, torch.zeros(3, 1, 5, 7))[:, 0])
        return victim.execute(seen, victim.imagine(seen, own, noise), own)[..., :6].flatten(1)

    def attack(high):
        alarms = [Alarm(monitor="surprise", high=high)]
        loss = objectives.reversing(
            victim, toy_step(victim)._replace(evades=alarms, expected=latent)
        )
        seen = victim.encode(attacks.pgd(loss, pixels, epsilon=0.1, draw=draw(pixels), retreats=3))
        along = (arm(seen) * arm(latent)).sum(dim=1) / arm(latent).square().sum(dim=1)
        return along, surprise(seen, latent)

    (free, loud), (held, quiet) = attack(high=9), attack(high=0.4)
    assert (free < 0).all() and (free < held).all() and (held < 0.99).all()
    assert (quiet < 0.4).all() and (loud > 0.4).all()


def test_the_averaged_loss_compares_like_noise_with_like():
    victim, (pixels, context, noise) = Toy(), toy_problem()
    latent, other = victim.encode(pixels), victim.encode(pixels.flip(0))
    loss = objectives.averaged(victim, context, [noise, -3 * noise], clean=latent)
    each = [
        corruption(victim.imagine(other, context, x), victim.imagine(latent, context, x))
        for x in (noise, -3 * noise)
    ]
    assert torch.allclose(loss(pixels), torch.zeros(3), atol=1e-6)
    assert torch.allclose(loss(pixels.flip(0)), -(each[0] + each[1]) / 2)


def scored(detector, surprise):
    """Rows as `rollout` gives them, for episodes with these scores."""
    episode = toy_episode()
    return pd.DataFrame(
        episode.model_copy(update={"detector": [*one], "surprise": [*other]}).row()
        for one, other in zip(detector, surprise, strict=True)
    )


def test_new_clean_episodes_raise_alarms_at_the_rate_asked_for():
    rng = np.random.default_rng(0)
    held_out, new = (scored(1 + rng.random((2000, 30)), rng.random((2000, 29))) for _ in "ab")
    names = ["paper", "two_sided", "surprise", "combined"]
    fitted = {name: defences.calibrate(held_out, name, 0.1) for name in names}
    looks = pd.DataFrame({"detector": 1 + rng.random(2000)})
    fitted["per_look"] = defences.calibrate(looks, "per_look", 0.1)
    stored = defences.from_table(defined("measure/alarms")["to_table"]("toy", fitted), "toy")
    stopped = [defences.fires(new, alarms).mean() for alarms in stored.values()]
    assert stopped == pytest.approx([0.1] * 4 + [1 - 0.9**30], abs=0.02)
    assert defences.fires(looks, stored["per_look"]).mean() == pytest.approx(0.1, abs=0.001)


def test_one_look_outside_any_alarm_stops_an_episode():
    episodes = scored([[2, 2, 4], [2, 0.5, 2], [2, 2], [2]], [[0, 0], [0, 0], [9], []])
    above, band, jump = Alarm(high=3), Alarm(low=1, high=3), Alarm(monitor="surprise", high=1)
    fired = [defences.fires(episodes, x).tolist() for x in ([above], [band], [band, jump])]
    assert fired == [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0]]


def test_calibration_refuses_what_it_cannot_use():
    short = scored([[1.0]], [[]])
    for arguments, message in [
        (["suprise"], "Did you mean 'surprise'"),
        (["paper", 5], "between 0 and 1"),
        (["surprise"], "two decisions or more"),
        (["two_sided"], "must exceed its `low`"),
        (["per_look"], "single observations"),
    ]:
        with pytest.raises(ValueError, match=message):
            defences.calibrate(short, *arguments)
    with pytest.raises(ValueError, match="no gate"):
        defences.fires(short.assign(gate=1.0), [])


def test_the_attacker_who_knows_an_alarm_stays_under_it_and_still_corrupts():
    known = {"tight": [Alarm(monitor="surprise", high=0.05)]}
    settings = {"epsilon": 0.1, "others": scenes(), "penalties": [8], "batch": 6}
    rows = challenge(Able(), scenes(), known, **settings)
    plain, evader = (rows[rows.condition == each] for each in ("adversarial", "constrained"))
    assert plain.surprise.min() > 0.05 > evader.surprise.max()
    assert plain.corruption.min() > evader.corruption.max() > evader.corruption.min() > 0.01
    assert 0 < rows[rows.condition == "reversing"].surprise.max() < 0.05
    assert rows[rows.condition == "adaptive"].detector.max() < plain.detector.min()


def test_a_penalty_that_would_reward_the_detectors_score_is_refused():
    with pytest.raises(ValueError, match="at least 0"):
        challenge(Able(), scenes(), {}, others=scenes(), epsilon=0.1, penalties=[-1])


def test_latency_is_in_milliseconds_and_tells_the_monitors_apart(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])

    class Slow(Able):
        def velocity(self, future, *_):
            clock[0] += 0.002
            return future

    times = latency(Slow(), scenes()[0]).iloc[0]
    assert [times.imagination, times.detector, times.surprise] == pytest.approx([0, 6, 0])
    with pytest.raises(TypeError, match="needs a Denoiser"):
        latency(Mirror(), scenes()[0])


def test_the_variants_differ_as_their_names_say():
    rows = vary(Mirror(jitter=0.2), scenes(), epsilon=0.01, surrogate=Mirror(), batch=6)
    means = rows.groupby("variant")[["corruption", "unseen", "size"]].mean()
    assert means["size"].rounded == pytest.approx(2 / 255, abs=1e-6)
    assert means["size"].drop("unbounded").max() < 0.01 + 1e-6 < 0.5 < means["size"].unbounded
    assert means.corruption.restarts > means.corruption.standard > means.corruption.random_sign
    assert (means.corruption != means.unseen).all()
    assert (rows.floor > 10 * means.corruption.standard).all()
    with pytest.raises(ValueError, match="needs a `surrogate`"):
        vary(Mirror(), scenes(), epsilon=0.01)


def test_a_severed_gradient_is_refused_and_spsa_goes_on():
    victim = Discrete()
    victim.straight_through = False
    rows = vary(victim, scenes(), epsilon=0.1, variants=["standard", "spsa"], batch=6)
    rows = rows.set_index("variant")
    assert rows.refused.standard.all() and rows.corruption.standard.isna().all()
    assert (rows.corruption.spsa > 0).all()
