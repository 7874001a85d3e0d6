"""A user's attacker, monitor and defence, on single observations and in an audit."""

import pandas as pd
import pytest
import torch
from latent_toys import Able, Mirror, scenes

import trusted_imagination as ti
from trusted_imagination import attacks, metrics
from trusted_imagination.auditing import battery
from trusted_imagination.defences import Alarm
from trusted_imagination.experiments.batches import far_apart
from trusted_imagination.experiments.evasion import challenge
from trusted_imagination.experiments.steering import steer
from trusted_imagination.experiments.transfer import fit_universal
from trusted_imagination.experiments.untargeted import corrupt, evade

QUICK = {"epsilons": [0.03, 0.2], "attack": {"steps": 2}}
BRIGHTEN = ti.Condition("brighten", lambda victim, step: step.pixels + step.epsilon)


def brightness(victim, step, seen):
    return seen.pixels.flatten(1).mean(dim=1)


def moved(victim, step, seen):
    return (seen.pixels - step.pixels).flatten(1).square().mean(dim=1).add(1e-12).sqrt()


def corrupting(victim, step):
    def loss(pixels):
        imagined = victim.imagine(victim.encode(pixels), step.context, step.noise)
        return -metrics.corruption(imagined, step.clean)

    return loss


def test_an_attack_that_is_written_out_gives_the_built_in_rows():
    written = ti.Condition("adversarial", attacks.minimising(corrupting))
    ours, theirs = (
        corrupt(Able(0.01), scenes(), epsilons=[0.1], conditions=each, batch=6)
        for each in (written, "adversarial")
    )
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


def test_a_monitor_scores_what_the_victim_saw():
    given = {"conditions": ["clean", BRIGHTEN], "monitors": {"light": brightness}}
    rows = corrupt(Mirror(), scenes(), epsilons=[0.1], batch=4, **given)
    light = rows.pivot_table("light", ["task", "start"], "condition")
    assert light.clean.tolist() == pytest.approx([x.pixels.mean() / 255 for x in scenes()])
    assert (light.brighten - light.clean).tolist() == pytest.approx([0.1] * 6, abs=1e-6)


def test_each_experiment_minimises_the_loss_that_it_is_given():
    def darkening(victim, step, *target):
        return lambda pixels: (step.penalty or 1) * pixels.flatten(1).sum(dim=1)

    assert (fit_universal(Mirror(), scenes(), epsilon=0.1, objective=darkening) == -127).all()
    mine, monitors = ti.Condition("mine", attacks.minimising(darkening)), {"light": brightness}
    rows = evade(Mirror(), scenes(), epsilon=0.1, penalties=[2], condition=mine, monitors=monitors)
    light = rows.groupby("condition").light.mean()
    assert light.clean - light.mine == pytest.approx(0.1, abs=1e-6)

    def fleeing(victim, step, target):
        return lambda x: -metrics.squared_distance(victim.encode(x), target[:, 0])

    pairs = far_apart(scenes())
    rows = steer(Mirror(), pairs, others=scenes(), epsilons=[0.1], objective=fleeing, batch=6)
    assert rows.gap_closed[rows.condition == "adversarial"].max() < 0


def test_an_attacker_that_knows_a_monitor_stays_under_its_alarm():
    knows = {"careful": [Alarm(monitor="moved", high=0.06)]}
    given = {"others": scenes(), "penalties": [], "monitors": {"moved": moved}, "batch": 6}
    rows = challenge(Mirror(), scenes(), knows, epsilon=0.1, **given).set_index("condition")
    assert rows.moved["constrained"].max() < 0.06 < rows.moved["adversarial"].min()
    assert rows.corruption["constrained"].min() > 0.01


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"conditions": ti.Condition("far", lambda v, s: s.pixels + 0.21)}, "outside its budget"),
        ({"conditions": ti.Condition("nan", lambda v, s: s.pixels * torch.nan)}, "not finite"),
        ({"conditions": ["random", ti.Condition("random", BRIGHTEN.attacker)]}, "Two conditions"),
        ({"conditions": BRIGHTEN.attacker}, "Give an attacker a name"),
        ({"conditions": "frozen"}, "whole episodes"),
        ({"conditions": "adaptive"}, "needs `penalty`"),
        ({"conditions": "direct"}, "has no `execute`"),
        ({"monitors": {"mine": lambda *x: brightness(*x) / 0}}, "must be finite"),
        ({"monitors": {"mine": lambda *x: brightness(*x) * torch.nan}}, "must be finite"),
        ({"monitors": {"rms": brightness}}, "taken by another column"),
    ],
)
@pytest.mark.parametrize("function", [corrupt, ti.audit])
def test_a_mistake_is_named(function, given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        function(Mirror(), scenes(), epsilons=[0.1], **given)


def test_an_audit_reports_them_beside_the_built_in_ones(tmp_path):
    odd = ti.Condition("_$x^$ <b>", BRIGHTEN.attacker)
    given = {"conditions": [BRIGHTEN, "overlap", odd], "monitors": {"light": brightness}}
    found = ti.audit(Able(0.01), scenes(), **given, **QUICK)
    keys = ["measure", "condition", "epsilon"]
    auc = found.tables["detection"].set_index(keys).value
    assert auc["light_auc", "brighten", 0.2] == 1 > auc["light_auc", "adversarial", 0.2]
    assert ("detector_auc", "overlap", 0.03) in auc
    rows = found.rows["corruption"].query("condition == 'brighten' and epsilon == 0.2")
    means = found.tables["corruption"].set_index(keys).value
    assert means["corruption", "brighten", 0.2] == pytest.approx(rows.corruption.mean())
    assert "Under `brighten`" in repr(found) and "1.00 [0.61, 1.00] against `brighten`" in repr(
        found
    )
    assert "<b>" not in found.save(tmp_path).read_text()


def test_the_closed_loop_plays_them_too(monkeypatch):
    def rollout(victim, *, condition, monitors, **_):
        assert condition[-1] is BRIGHTEN and monitors == {"light": brightness}
        raise InterruptedError

    monkeypatch.setattr(battery, "rollout", rollout)
    with pytest.raises(InterruptedError):
        ti.audit(
            Able(), scenes(), conditions=BRIGHTEN, monitors={"light": brightness}, closed_loop=True
        )


FILTERS = {
    "coarse": lambda x: (3 * x).round() / 3,
    "numpy": lambda x: x.numpy().clip(0.2, 0.8),
    "random": lambda x: x + 0.01 * torch.randn_like(x),
}


@pytest.mark.parametrize("name", FILTERS)
def test_a_defended_victim_is_audited_through_its_filter(name):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 1, bias=False), torch.nn.BatchNorm2d(8))
    safe = ti.defend(ti.wrap(model, image_size=4), FILTERS[name])
    found = ti.audit(safe, scenes(), conditions=BRIGHTEN, monitors={"light": brightness}, **QUICK)
    means = found.rows["corruption"].query("epsilon == 0.2").groupby("condition").corruption.mean()
    assert means.adversarial > means.random > 0
    assert "channels" in found.skipped and model.training
