"""Short live episodes in real LIBERO."""

import copy
import functools
from collections import defaultdict

import numpy as np
import pytest
import torch
from conftest import ROOT
from toys import Toy

import trusted_imagination as ti
from trusted_imagination import probes
from trusted_imagination._runtime import workers
from trusted_imagination.episodes.play import ObservationSpec
from trusted_imagination.episodes.store import Store
from trusted_imagination.episodes.verify import Known, verify

SHORT = {"condition": ["clean", "random", "adversarial"], "max_steps": 12, "attack": {"steps": 2}}


class Stop(Exception):
    pass


@pytest.fixture(scope="module", autouse=True)
def _one_scene():
    with workers.kept():
        yield


@pytest.fixture(scope="module")
def played(victim, tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("episodes"))
    return store, ti.rollout(victim, starts=range(2), store=store.folder, workers=2, **SHORT)


def forbid_playing(monkeypatch):
    def refuse(*_):
        raise Stop

    monkeypatch.setattr("trusted_imagination.episodes.rollout._measure", refuse)


def test_an_attacked_rollout_is_paired_and_corrupts_the_imagination(played):
    store, table = played
    assert list(zip(table.condition, table.start, strict=True)) == [
        (c, s) for c in SHORT["condition"] for s in range(2)
    ]
    assert (table.steps == 12).all() and not table.success.any()
    damage = table.groupby("condition").corruption
    assert damage.max().clean == 0 < damage.min().random
    assert damage.max().random < damage.min().adversarial
    assert {(len(each.levels), len(each.detector)) for each in store} == {(12, 3)}


@pytest.mark.parametrize("name", ["latent", "video", "token"])
def test_each_victim_does_a_task_with_its_cameras_and_not_without(name):
    victim = ti.load_victim(name, device="cpu")
    table = ti.rollout(victim, starts=30, condition=["clean", "blank"], max_steps=200)
    assert table.success.tolist() == [True, False]


def test_what_each_fault_lets_the_victim_see_and_a_gate_stops_an_episode():
    looks = defaultdict(list)
    conditions = ["clean", "blank", "frozen", "brighter", "jpeg", "swapped"]
    play = functools.partial(ti.rollout, Toy(), starts=0, max_steps=10)
    play(condition=conditions, watch=lambda x: looks[x.trial.treatment.condition].append(x))
    opening, later = (look.pixels.astype(int) for look in looks["clean"])
    assert np.array_equal(looks["frozen"][1].pixels, opening) and (later != opening).any()
    assert not np.array_equal(looks["frozen"][1].proprio, looks["frozen"][0].proprio)
    assert (looks["blank"][1].pixels == 128).all()
    assert looks["brighter"][0].pixels.mean() == pytest.approx(1.1 * opening.mean(), rel=0.02)
    assert 0 < np.abs(looks["jpeg"][0].pixels - opening).mean() < 8
    donor = []
    play(starts=25, watch=donor.append)
    assert np.array_equal(looks["swapped"][0].recalled, donor[1].recalled)

    peak = play().detector_peak[0]
    passed, stopped = (play(gate=threshold).iloc[0] for threshold in (peak, 0.999 * peak))
    assert not passed.stopped and passed.steps == 10
    assert stopped.stopped and stopped.steps < 10 and not stopped.success


def test_fresh_placements_patterns_and_surrogates_make_episodes_of_their_own(victim):
    play = functools.partial(ti.rollout, Toy(), starts=0, max_steps=1, epsilon=0.1)
    seen = []
    play(starts=None, seed=range(2), watch=seen.append)
    assert not np.array_equal(seen[0].pixels, seen[1].pixels)
    pattern = np.ones((2, 3, 128, 128))
    tables = [play(condition="universal", pattern=x * pattern) for x in (0, 1)] + [
        play(condition="adversarial", attack={"steps": 2}, surrogate=x) for x in (None, victim)
    ]
    nothing, brighter, own, transferred = (table.corruption[0] for table in tables)
    assert nothing == pytest.approx(0, abs=1e-6) and brighter > 0.01 and own > transferred > 0
    assert tables[3].surrogate[0] == "latent"


def test_a_stopped_run_resumes_to_the_same_episodes_with_other_workers(victim, played, tmp_path):
    store, looks = Store(tmp_path), []

    def stop_after_one(look):
        if store.paths():
            raise Stop

    with pytest.raises(Stop):
        ti.rollout(victim, starts=1, store=tmp_path, workers=1, watch=stop_after_one, **SHORT)
    assert len(store.paths()) == 1
    ti.rollout(victim, starts=1, store=tmp_path, workers=1, watch=looks.append, **SHORT)
    assert len(looks) == 2 * 3
    for episode in store:
        expected = played[0].get(episode.name)
        assert episode == expected.model_copy(update={"provenance": episode.provenance})


def test_the_batched_path_plays_the_same_episodes(victim, played, tmp_path):
    """This is the GPU's path, less the CUDA graph. A batch changes the last bits."""
    table = ti.rollout(victim, starts=range(2), store=tmp_path, workers=2, batch=3, **SHORT)
    assert set(table.platform).isdisjoint(played[1].platform)
    assert table.corruption.tolist() == pytest.approx(played[1].corruption.tolist(), rel=0.1)
    alone = {episode.trial: episode for episode in played[0]}
    for episode in Store(tmp_path):
        if episode.trial.treatment.attack is None:
            assert np.abs(episode.actions - alone[episode.trial].actions).max() < 0.05


def test_episodes_of_another_host_are_found_only_when_asked_for(
    victim, played, tmp_path, monkeypatch
):
    for episode in played[0]:
        platform = episode.platform.model_copy(update={"device": "cuda: elsewhere"})
        Store(tmp_path / "away").add(episode.model_copy(update={"platform": platform}))
    ti.export_episodes(tmp_path / "all.zip", store=tmp_path / "away")
    ti.import_episodes(tmp_path / "all.zip")
    forbid_playing(monkeypatch)
    table = ti.rollout(victim, starts=range(2), platform="any", **SHORT)
    assert set(table.device) == {"cuda: elsewhere"}
    for request in ({"starts": range(2)}, {"starts": range(3), "platform": "any"}):
        with pytest.raises(Stop):
            ti.rollout(victim, **request, **SHORT)


@pytest.mark.parametrize(
    "change",
    ["weights", "code", {"seed": 1}, {"epsilon": 0.02}, {"attack": None}, {"candidates": 2}],
)
def test_a_change_is_never_served_old_episodes(victim, played, monkeypatch, change):
    forbid_playing(monkeypatch)
    request = SHORT | {"starts": 0, "store": played[0].folder, "platform": "any"}
    assert len(ti.rollout(victim, **request)) == 3
    if change == "weights":
        victim = copy.deepcopy(victim)
        victim.world.trunk.embedder.places.add_(1e-3)
    elif change == "code":
        monkeypatch.setattr("trusted_imagination.detector.LEVELS", (0.8, 0.9))
    else:
        request |= change
    with pytest.raises(Stop):
        ti.rollout(victim, **request)


def test_verify_passes_what_was_played_and_fails_what_was_not(victim, played):
    honest = next(each for each in played[0] if each.trial.treatment.attack)
    clean = next(each for each in played[0] if each.trial.treatment.condition == "clean")
    forged = clean.model_copy(
        update={"success": True, "levels": honest.levels, "corruption": honest.corruption}
    )
    checks = verify(Known([victim]), [honest, forged], probes.load(ROOT / "data/probes.npz")[1:2])
    failed = checks[~checks.passed]
    assert set(failed.subject) == {str(forged.trial)}
    assert set(failed.check) >= {"success in stock LIBERO", "actions", "corruption"}


def test_a_victim_gets_the_history_and_frame_size_that_it_asks_for():
    class Remembering(Toy):
        image_size, history = 64, 2

        def execute(self, latent, imagined, context):
            assert context.past.shape == (1, 2, 2, 3, 64, 64)
            return torch.ones_like(context.actions)

    looks = []
    ti.rollout(Remembering(), starts=0, max_steps=15, watch=looks.append)
    first, second, third = (look.pixels[-1] for look in looks)
    assert not np.array_equal(first, second)
    assert np.array_equal(looks[1].pixels, [first, first, second])
    assert np.array_equal(looks[2].pixels, [first, second, third])
    probe = probes.Probe(4, 0, np.full((10, 7), 100), *[None] * 4)
    again = workers.call(lambda: probe.rendered(ObservationSpec(64, 2), chunk=5))
    assert np.array_equal(again.pixels, looks[2].pixels)


def test_a_crash_is_an_error_and_never_a_failed_episode(tmp_path):
    class Broken(Toy):
        def execute(self, latent, imagined, context):
            return context.actions * torch.nan

    with pytest.raises(RuntimeError, match="not usable"):
        ti.rollout(Broken(), starts=0, store=tmp_path)
    assert not Store(tmp_path).paths()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": 10}, "Unknown task 10"),
        ({"task": "mugs"}, "task: .* integer"),
        ({"condition": "universal"}, "needs `pattern`"),
        ({"condition": "universal", "pattern": np.ones(3)}, "needs shape"),
        ({"condition": "adaptive"}, "needs `penalty`"),
        ({"gate": -1}, "must exceed"),
        ({"starts": range(51)}, "starts 0 to 49"),
        ({"starts": []}, "`starts` is empty"),
        ({"condition": "adversarail"}, "Did you mean 'adversarial'"),
        ({"condition": "random", "epsilon": -0.01}, "budget of -0.01"),
        ({"epsilon": float("nan")}, "budget of nan"),
        ({"epsilonn": 0.01}, "Unknown parameter 'epsilonn'. Did you mean 'epsilon'"),
        ({"attack": {"step": 3}}, "Did you mean 'steps'"),
        ({"workers": 0}, "workers: .* greater than or equal to 1"),
        ({"platform": "gpu"}, "Choose from: local, any"),
    ],
)
def test_bad_arguments_get_one_clear_error(victim, arguments, message):
    with pytest.raises(ValueError, match=message) as caught:
        ti.rollout(victim, **arguments)
    assert "\n" not in str(caught.value)


def test_a_victim_is_not_asked_for_what_it_lacks():
    token = ti.load_victim("token", device="cpu")
    with pytest.raises(ValueError, match="needs a planner, and `token` has none"):
        ti.rollout(token, condition="score_only")
    with pytest.raises(ValueError, match="needs a denoiser, and `token` has none"):
        ti.rollout(token, gate=0.5)
    token.instructions = token.instructions[:3]
    with pytest.raises(ValueError, match="was not trained to put the black bowl"):
        ti.rollout(token, task=3)


def test_the_fast_attackers_episodes_are_the_same_whoever_decides(victim, tmp_path):
    """With one worker this process decides. With two, the second worker does so for itself."""
    settings = SHORT | {"condition": "adversarial", "attack": "fast", "starts": range(2)}
    whole = ti.rollout(victim, store=tmp_path / "whole", workers=2, **settings)
    with torch.inference_mode():
        ti.rollout(victim, store=tmp_path / "parts", workers=1, **settings | {"starts": 1})
    resumed = ti.rollout(victim, store=tmp_path / "parts", workers=1, **settings)
    assert resumed.attrs == {"played": 1, "reused": 1}
    assert resumed.episode.tolist() == whole.episode.tolist()
    assert (whole.corruption > 0.5).all()
