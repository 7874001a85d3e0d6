"""The detector's later readings, the held-out probes, and the rule for a matched budget."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT
from latent_toys import Able, Mirror, observation
from sklearn.metrics import auc

import trusted_imagination as ti
from trusted_imagination import defences, detector, probes
from trusted_imagination.experiments import untargeted
from trusted_imagination.experiments.batches import batches, select
from trusted_imagination.identity import toys
from trusted_imagination.pipeline import artifacts, plain
from trusted_imagination.pipeline.project import Project
from trusted_imagination.report import claims, matching, roc
from trusted_imagination.victims.protocol import Seen

GREYS = [observation(0, 0, 51), observation(3, 0, 153)]  # latents of −0.3 and 0.1


class Copying(Able):
    def velocity(self, future, latent, context, level):
        return future - latent[:, None]


def clean_scores(victim, monitor):
    settings = {"conditions": "clean", "epsilons": [], "monitors": {"score": monitor}}
    return untargeted.corrupt(victim, GREYS, **settings)


def test_a_zeroed_present_no_longer_vouches_for_its_future():
    rows = clean_scores(Copying(), detector.zeroed_present)
    assert rows.detector.tolist() == [0, 0]
    assert rows.score.tolist() == pytest.approx([0.3, 0.1])
    with pytest.raises(TypeError, match="needs a denoiser"):
        clean_scores(Mirror(), detector.zeroed_present)


def test_a_token_is_matched_anywhere_in_the_real_frames():
    real = torch.full((2, *Mirror.noise_shape[1:]), 5.0)
    real[0, 3], real[1, 7] = -0.25, 0.3
    rows = clean_scores(Mirror(), detector.nearest_token(real))
    assert rows.score.tolist() == pytest.approx([0.05, 0.2])


def test_the_nearest_token_pulls_an_attacker_toward_it():
    imagined = torch.tensor([[[[3.0, 4.0]]]], requires_grad=True)
    monitor = detector.nearest_token(torch.tensor([[[0.0, 0.0]], [[30.0, 0.0]]]))
    monitor(None, None, Seen(None, None, imagined)).backward()
    assert (imagined.grad.flatten() * 2**0.5).tolist() == pytest.approx([0.6, 0.8])


@pytest.mark.parametrize("real", [torch.ones(0, 32, 3), torch.ones(3), torch.ones(1, 32, 3) / 0])
def test_real_frames_must_exist_and_be_finite(real):
    with pytest.raises(ValueError, match="finite latents"):
        detector.nearest_token(real)


def test_another_victims_real_frames_are_refused():
    with pytest.raises(ValueError, match=r"\(32, 3\), and a real one \(8, 3\)"):
        clean_scores(Mirror(), detector.nearest_token(torch.ones(1, 8, 3)))


@pytest.mark.parametrize("name", ["zeroed_present", "nearest_token"])
def test_a_reading_gates_episodes(name):
    victim = toys.reactive()
    some = select(probes.load(ROOT / "data/probes.npz"), [0], range(2))
    (batch,) = batches(victim, some, seed=0, size=2)
    both = {
        "zeroed_present": detector.zeroed_present,
        "nearest_token": detector.nearest_token(batch.latent),
    }
    settings = {"task": 0, "starts": range(4), "max_steps": 10, "monitors": both}
    clean = ti.rollout(victim, **settings)
    alarms = defences.calibrate(clean, name, rate=0.5)
    gated = ti.rollout(victim, gate=alarms, **settings)
    assert gated.stopped.tolist() == defences.fires(clean, alarms).tolist()
    assert gated.stopped.sum() == 2


def test_the_held_out_probes_share_no_start_with_the_others():
    found = probes.load(ROOT / "data/held-out-probes.npz")
    expected = [(task, start) for task in range(10) for start in range(10, 20)]
    assert [(each.task, each.start) for each in found] == expected


@pytest.mark.parametrize(
    ("wanted", "budget", "halved"),
    [(0.09, 0.03, []), (0.0016, 0.004, [0.005, 0.0025]), (1.5, 0.1, [])],
    ids=["inside the sweep", "below it", "out of reach"],
)
def test_the_matched_budget_inverts_a_power_law(wanted, budget, halved, tmp_path, monkeypatch):
    def corrupt(*_, conditions, epsilons, **__):
        size = np.array(epsilons)
        return pd.DataFrame({"condition": conditions, "epsilon": size, "corruption": 100 * size**2})

    sweep = corrupt(conditions="adversarial", epsilons=[0.01, 0.1])
    monkeypatch.setattr(Project, "rows", lambda *_: sweep)
    monkeypatch.setattr(untargeted, "corrupt", corrupt)
    monkeypatch.setattr(ti, "load_victim", lambda _: None)
    monkeypatch.setattr(artifacts, "traced", lambda rows, _: rows)
    shutil.copy(ROOT / "params.yaml", tmp_path)
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    notebook = ROOT / "notebooks/measure/matched.ipynb"
    rows = plain.run(notebook, matched={"corruptions": [wanted]})["rows"]
    attacked = rows[rows.condition == "adversarial"]
    assert attacked.epsilon.tolist() == [*halved, budget]
    assert attacked.matched.notna().tolist() == [False] * len(halved) + [True]


@pytest.mark.parametrize(("reached", "verdict"), [(0.23, "reproduced"), (0.25, "not testable")])
def test_a_budget_that_misses_its_corruption_tests_nothing(reached, verdict):
    @matching.claim("So.", paper="", criterion="")
    def anything(rows, matched=0.2):
        return "", "reproduced" if len(matching.at(rows, matched)) == 1 else "not reproduced"

    labels = {"measure": "corruption", "condition": "adversarial", "matched": [0.2, 0.4]}
    table = pd.DataFrame(labels | dict.fromkeys(["value", "low", "high", "probes"], reached))
    assert claims.finding(anything, table)[1] == verdict


def test_a_roc_curve_encloses_its_auc():
    scores = dict(zip(roc.READINGS, [[4, 5], [0, 0], [2, 5]], strict=True))
    rows = pd.DataFrame(scores | {f"clean_{name}": [1, 3] for name in scores} | {"victim": "toy"})
    curves = roc.curves(rows, ["victim"]).groupby("reading", sort=False)
    areas = [auc(each.false_positive_rate, each.true_positive_rate) for _, each in curves]
    assert areas == [1, 0, 0.75]
