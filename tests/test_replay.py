"""`ti.replay`, on toy victims unless the simulator matters."""

import base64
import gc
import re
import shutil
import weakref

import imageio.v3 as iio
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT

import trusted_imagination as ti
from trusted_imagination.defences import Alarm
from trusted_imagination.episodes import recall, store
from trusted_imagination.episodes.store import Store
from trusted_imagination.identity import toys
from trusted_imagination.pipeline import plain

SHORT = {"task": 0, "starts": 0, "max_steps": 12, "epsilon": 0.1, "attack": {"steps": 2}}


def brighten(victim, step):
    return (step.pixels + step.epsilon * (step.index % 2).view(-1, 1, 1, 1, 1)).clamp(0, 1)


def brightness(victim, step, seen):
    return seen.pixels.flatten(1).mean(dim=1)


def darken(pixels):
    return pixels / 2


OWN = {"condition": ti.Condition("mine", brighten), "monitors": {"brightness": brightness}}


@pytest.fixture
def forget():
    """Leave this process knowing what a new one does."""

    def forget():
        for memory in (recall._played, recall._kept, store._opened):
            memory.clear()

    forget()
    return forget


def shown(row, **given):
    (episode,) = ti.replay(row, **given).episodes
    return episode


def test_it_shows_what_the_victim_saw(tmp_path):
    requests = []
    rows = ti.rollout(
        ti.defend(toys.reactive(), darken), store=tmp_path, watch=requests.append, **OWN, **SHORT
    )
    gc.collect()
    episode = shown(pd.concat([rows, rows]).query("not success").iloc[1])
    seen, change, future = (x.astype(float) for x in episode.pictures.values())
    camera = np.stack([each.pixels[-1] for each in requests]).astype(float)
    added = np.array([0, 25.5, 0]).reshape(-1, 1, 1, 1, 1)
    attacked = (camera + added).clip(max=255)
    assert (episode.steps, episode.caveat) == ([0, 5, 10], "")
    assert np.abs(seen - attacked / 2).max() <= 0.51
    assert np.abs(change - (127.5 + 5 * (attacked - camera))).max() <= 0.51
    assert future.shape == camera.shape
    assert episode.scores["brightness"] == pytest.approx(attacked.mean(axis=(1, 2, 3, 4)) / 255)
    assert list(episode.scores) == ["corruption", "detector", "surprise", "brightness"]
    assert re.search("reactive.darken, task 0.*mine, ε 0.1: failed after 12 steps", episode.title)


def test_built_in_conditions_of_shipped_victims_are_found_again(tmp_path, forget):
    names = ["clean", "score_only", "swapped", "frozen_future", "blank", "random_choice"]
    ti.rollout(toys.planner(), condition=names, store=tmp_path / "store", **SHORT | {"starts": 1})
    ti.export_episodes(tmp_path / "all.zip", store=tmp_path / "store")
    forget()
    rows = ti.read_episodes(tmp_path / "all.zip")
    assert len(rows) == len(names)
    (tmp_path / "cut.zip").write_bytes((tmp_path / "all.zip").read_bytes()[:100])
    with pytest.raises(ValueError, match="damaged"):
        ti.read_episodes(tmp_path / "cut.zip")
    for _, row in rows.iterrows():
        episode = shown(row)
        assert (episode.caveat, episode.title.endswith("succeeded after 7 steps")) == ("", True)


def test_a_streaming_victim_is_replayed_with_its_memory():
    victim = toys.Remembering()
    victim.name = "remembering"
    episode = shown(ti.rollout(victim, condition="adversarial", **SHORT).iloc[0])
    assert episode.caveat == ""
    assert {each.shape for each in episode.pictures.values()} == {(3, 2, 128, 128, 3)}


def test_a_gate_stops_the_replay_where_it_stopped_the_episode(forget):
    gate = Alarm(monitor="brightness", high=0.55)
    row = ti.rollout(toys.reactive(), gate=gate, **OWN, **SHORT).iloc[0]
    forget()
    episode = shown(row, condition=OWN["condition"])  # stored scores need no monitor
    assert (episode.steps, episode.caveat) == ([0, 5], "")
    assert episode.thresholds == [("brightness", 0.55)]
    assert episode.title.endswith("stopped by the gate after 5 steps")


def test_own_values_are_passed_to_a_new_process_and_checked(tmp_path, forget):
    victim = ti.defend(toys.reactive(), darken)
    row = ti.rollout(victim, store=tmp_path, **OWN, **SHORT).iloc[0]
    forget()
    with pytest.raises(FileNotFoundError, match="store="):
        ti.replay(row)
    with pytest.raises(ValueError, match="victim="):
        ti.replay(row, store=tmp_path)
    assert shown(row, victim=victim, **OWN).caveat == ""
    bare = shown(row, victim=victim)
    assert "without condition=" in bare.caveat
    assert list(bare.pictures) == ["Camera frames, without the attack"]
    for wrong, cause in [
        ({"victim": toys.planner()}, "name or weights"),
        ({"victim": ti.defend(toys.reactive(), lambda x: x / 3, name=victim.name)}, "step 0"),
        ({"condition": ti.Condition("mine", lambda victim, step: step.pixels)}, "step 5"),
        ({"condition": ti.Condition("other", brighten)}, "did not play"),
        ({"monitors": {"brightness": lambda *given: 2 * brightness(*given)}}, "step 0"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ti.replay(row, **{"victim": victim} | OWN | wrong)


def test_a_pattern_and_a_surrogate(forget):
    pattern = torch.ones(2, 3, 128, 128)
    given = {"pattern": pattern, "surrogate": toys.reactive(training_seed=1)}
    rows = ti.rollout(toys.reactive(), condition=["universal", "adversarial"], **given, **SHORT)
    assert [each.caveat for each in ti.replay(rows).episodes] == ["", ""]
    forget()
    assert [each.caveat for each in ti.replay(rows, **given).episodes] == ["", ""]
    assert [x.caveat.split()[-1] for x in ti.replay(rows).episodes] == ["pattern=.", "surrogate=."]
    with pytest.raises(ValueError, match="`pattern` is not"):
        ti.replay(rows, pattern=-pattern)


def test_another_machines_episode_says_so_on_the_picture(tmp_path):
    row = ti.rollout(toys.reactive(), condition="adversarial", store=tmp_path, **SHORT).iloc[0]
    ours = Store(tmp_path).get(row.episode)
    platform = ours.platform.model_copy(update={"device": "cuda: H100"})
    corruption = [ours.corruption[0], 0.5, 0.6]
    Store(tmp_path).add(ours.model_copy(update={"platform": platform, "corruption": corruption}))
    here, there = (
        ti.replay(x) for _, x in ti.read_episodes(tmp_path).sort_values("device").iterrows()
    )
    assert re.search("cannot recompute the stored perturbation from step 5.*H100", repr(there))
    assert there.episodes[0].scores["corruption"] == corruption
    red = [
        (np.abs(x.frames[0] - np.array([139, 0, 0])).max(axis=2) < 25).sum(1) for x in (here, there)
    ]
    assert red[1].max() > 2 * red[0].max()  # a line of text


def test_a_row_without_actions_and_other_mistakes(tmp_path):
    rows = ti.rollout(toys.reactive(), store=tmp_path / "a", **SHORT | {"starts": range(5)})
    kept = Store(tmp_path / "a").get(rows.episode[0])
    Store(tmp_path / "b").add(kept.model_copy(update={"levels": [], "summary": {"steps": 12}}))
    with pytest.raises(ValueError, match="not its actions"):
        ti.replay(ti.read_episodes(tmp_path / "b").iloc[0])
    with pytest.raises(ValueError, match="these are 5"):
        ti.replay(rows)
    with pytest.raises(TypeError, match="`episode` column"):
        ti.replay(rows.iloc[0].drop("episode"))
    with pytest.raises(ValueError, match="video format"):
        ti.replay(rows.iloc[0]).save(tmp_path / "film.txt")


def test_a_big_victim_is_not_kept_alive(monkeypatch, forget):
    monkeypatch.setattr(recall, "KEPT_BYTES", 1000)
    victim = ti.defend(toys.reactive(), darken)
    row, alive = ti.rollout(victim, **SHORT).iloc[0], weakref.ref(victim)
    assert shown(row).caveat == ""
    del victim
    gc.collect()
    assert alive() is None


def test_it_saves_and_displays_a_video_that_moves(tmp_path):
    film = ti.replay(ti.rollout(toys.disconnected(), condition=["clean", "random"], **SHORT))
    data = re.fullmatch(r'<video .*src="data:video/mp4;base64,(.*)"></video>', film._repr_html_())
    assert base64.b64decode(data[1]) == film.save(tmp_path / "new" / "a.mp4").read_bytes()
    for name in ("a.mp4", "a.webp", "a.gif"):
        frames = [x[..., :3].astype(int) for x in iio.imiter(film.save(tmp_path / name))][:3]
        errors = [[np.abs(x - drawn).mean() for drawn in film.frames] for x in frames]
        assert np.argmin(errors, axis=1).tolist() == [0, 1, 2]


def test_the_demo_saves_its_videos(tmp_path, monkeypatch):
    shutil.copy(ROOT / "fingerprints/tiny.yaml", tmp_path / "params.yaml")
    monkeypatch.chdir(tmp_path)
    plain.run(ROOT / "notebooks/demo.ipynb")
    assert sorted(path.name for path in tmp_path.glob("demo/*")) == ["demo.mp4", "demo.webp"]


def test_libero_is_replayed_to_the_bit(forget):
    settings = SHORT | {"task": 5, "condition": "adversarial", "workers": 1}
    row = ti.rollout(ti.load_victim("video", device="cpu"), **settings).iloc[0]
    if not torch.cuda.is_available():  # a shipped victim is loaded on the best device
        forget()
    episode = shown(row)
    assert (episode.steps, episode.caveat, len(episode.pictures)) == ([0, 5, 10], "", 3)
