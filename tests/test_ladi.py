"""The LaDi-WM adapter on a stand-in. test_upstream_parity.py runs it on upstream's networks."""

import shutil
import sys
from pathlib import Path

import ladi_toys
import numpy as np
import pytest
import torch

import trusted_imagination as ti
from trusted_imagination import mpc
from trusted_imagination.episodes.agent import Agent, Models
from trusted_imagination.experiments.batches import require
from trusted_imagination.identity.victims import identify, response
from trusted_imagination.observations import observe
from trusted_imagination.sim.tasks import instruction
from trusted_imagination.victims.protocol import Decoder
from trusted_imagination.victims.published import checkpoints, ladi_checkout


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    checkout = ladi_toys.write_checkout(tmp_path_factory.mktemp("checkout"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(ladi_checkout.VARIABLE, str(checkout))
        yield ladi_toys.write_checkpoint(tmp_path_factory.mktemp("ladi"), checkout)
    for name in [name for name in sys.modules if name.startswith("ladiwm")]:
        del sys.modules[name]


@pytest.fixture(scope="module")
def ladi(checkpoint):
    return ti.load_victim("ladi-wm", weights=checkpoint, device="cpu")


@pytest.fixture
def problem(ladi):
    """An episode's first look, and a later one of another."""
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    looks, proprio = random.integers(256, size=(2, 4, 2, 128, 128, 3)), random.random((2, 48))
    proprio[:, 11] = 1, 0
    pixels, context = observe(ladi, looks.astype(np.uint8), proprio, [instruction(4)] * 2)
    context = context._replace(actions=torch.rand(2, 7, 7))
    return ladi.encode(pixels), context, torch.randn(2, *ladi.noise_shape)


def test_the_future_sums_the_changes_and_the_velocity_is_noise_less_change(ladi, problem):
    latent, context, noise = problem
    seen = torch.cat([ladi.encode(context.past), latent[:, None]], dim=1)
    world = ladi.policy.track.transformer
    change = torch.stack([world.change(v, context.actions[:, :6]) for v in seen.unbind(2)], dim=2)
    future = ladi.imagine(latent, context, noise)
    torch.testing.assert_close(future, latent[:, None] + change.cumsum(dim=1))
    velocity = ladi.velocity(ladi.noised(future, latent, noise, 0.8), latent, context, 0.8)
    torch.testing.assert_close(velocity, noise - change)


def test_only_later_looks_propose_from_the_last_plan(ladi, problem):
    latent, context, _ = problem
    noise = torch.randn(2, 3, 7, 7)
    plans = ladi.propose(latent, context, noise)
    others = ladi.propose(latent, context._replace(actions=-context.actions), noise)
    assert torch.equal(plans[0], others[0])
    assert not torch.equal(plans[1], others[1])
    assert not torch.equal(plans[:, 0], plans[:, 1])


@pytest.mark.parametrize("pathway", mpc.Sight._fields)
def test_the_pathways_are_separate(ladi, problem, pathway, monkeypatch):
    latent, context, noise = problem
    scores, score = [], ladi.score
    monkeypatch.setattr(
        ladi, "score", lambda *given: scores.append(score(*given)) or 0 * scores[-1]
    )
    settings = {"action_noise": torch.randn(2, 2, 7, 7), "noise": noise}
    sight = mpc.Sight(*[latent] * 4)
    clean = mpc.plan(ladi, sight, context, **settings)
    other = mpc.plan(ladi, sight._replace(**{pathway: latent.flip(0)}), context, **settings)
    pairs = zip((*clean, scores[0]), (*other, scores[1]), strict=True)
    changed = dict(zip((*clean._fields, "scores"), pairs, strict=True))
    assert {name for name, pair in changed.items() if not torch.equal(*pair)} == {
        "propose": {"candidate", "scores", "imagined", "actions"},
        "score": {"scores"},
        "vision": {"actions"},
        "imagination": {"imagined", "actions"},
    }[pathway]


def test_the_score_of_a_real_frame_is_siglips_own_cosine(ladi, problem):
    _, context, _ = problem
    frames = context.past[:1]
    # Upstream's instruction names the scene, which the stand-in's tokenizer knows.
    text = "LIVING ROOM SCENE5 " + instruction(4)
    tokens = ladi.tokenizer(text, padding="max_length", return_tensors="pt")["input_ids"]
    images = ladi.policy.siglip_processor(frames[0, -1])
    both = ladi.siglip(tokens, images, interpolate_pos_encoding=True)
    score = ladi.score(ladi.encode(frames), context._replace(instruction=context.instruction[:1]))
    torch.testing.assert_close(score[0], (both.image_embeds @ both.text_embeds[0]).mean())


def test_it_plays_under_attack_from_its_history_and_its_last_plan(ladi):
    looks, settings = [], {"starts": 0, "max_steps": 6, "attack": {"steps": 2}, "epsilon": 0.05}
    played = ti.rollout(ladi, condition="adversarial", watch=looks.append, **settings)
    assert played.steps[0] == 6
    assert played.corruption[0] > 0
    assert played[["detector", "surprise_peak"]].notna().all(axis=None)

    first, later = looks
    assert [(look.step, look.proprio[11]) for look in (first, later)] == [(0, 1), (5, 0)]
    assert [len(np.unique(x.proprio[12:].reshape(4, 9), axis=0)) for x in (first, later)] == [1, 4]
    actions = Agent(Models(ladi), batch=1).inputs([later]).context.actions
    np.testing.assert_array_equal(actions[0], later.memory[[0, 1, 1, 1, 1, 1, 1]])


def test_its_episodes_can_be_reused_in_another_process(checkpoint, ladi):
    again = ti.load_victim("ladi-wm", weights=checkpoint, device="cpu")
    shorter = ti.load_victim("ladi-wm", weights=checkpoint, device="cpu", chunk=2)
    assert response(ladi).agrees(response(again))
    assert identify(ladi) == identify(again) != identify(shorter)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors, _: tensors.pop("dino.bias"), r"1 missing \(dino.bias\)"),
        (lambda tensors, _: tensors.update(extra=torch.ones(1)), r"1 unexpected \(extra\)"),
        (lambda tensors, _: tensors.update({"dino.bias": torch.ones(1)}), "1 misshapen"),
        (lambda tensors, path: tensors.update(trap=Trap(path)), "never unpickled"),
    ],
)
def test_a_faulty_checkpoint_is_refused(checkpoint, tmp_path, edit, message):
    file = shutil.copytree(checkpoint, tmp_path / "copy") / "model_best.ckpt"
    tensors = checkpoints.read_torch(file)
    edit(tensors, tmp_path / "sprung")
    torch.save(tensors, file)
    with pytest.raises(ValueError, match=message):
        ti.load_victim("ladi-wm", weights=file.parent, device="cpu")
    assert not (tmp_path / "sprung").exists()


def test_other_mistakes_get_clear_errors(checkpoint, ladi, tmp_path, monkeypatch):
    def load(weights=checkpoint, **options):
        return ti.load_victim("ladi-wm", weights=weights, device="cpu", **options)

    config = shutil.copytree(checkpoint, tmp_path / "copy") / "config.yaml"
    config.write_text(config.read_text().replace("MLPEncoder", "print"))
    with pytest.raises(ValueError, match="must name MLPEncoder"):
        load(config.parent)
    with pytest.raises(ValueError, match="from 1 to 6 steps"):
        load(chunk=7)
    with pytest.raises(FileNotFoundError, match="not LaDi-WM's code"):
        load(checkout=tmp_path)
    with pytest.raises(TypeError, match="no `decode`"):
        require(ladi, Decoder, "Showing futures")
    monkeypatch.setattr(checkpoints, "free_memory", lambda device: 0)
    with pytest.raises(MemoryError, match="GB free"):
        load()
    monkeypatch.delenv(ladi_checkout.VARIABLE)
    with pytest.raises(FileNotFoundError, match="set LADI_WM_CHECKOUT"):
        load()
