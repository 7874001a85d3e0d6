"""The RynnVLA-002 adapter on small random weights. test_upstream_parity.py compares it upstream."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import rynn_toys
import torch
from safetensors.torch import load_file, save_file
from toys import Toy

import trusted_imagination as ti
from trusted_imagination import attacks, objectives, probes
from trusted_imagination._runtime import workers
from trusted_imagination.episodes.play import ObservationSpec, Run
from trusted_imagination.episodes.store import Store
from trusted_imagination.experiments.batches import batches, select
from trusted_imagination.identity.victims import identify
from trusted_imagination.victims.published import checkpoints, rynn_prompts

SIZE = 64


def load(folder, **options):
    options = {"image_size": SIZE, "dtype": torch.float32} | options
    return ti.load_victim("rynnvla", weights=folder, device="cpu", **options)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    with workers.kept():
        yield rynn_toys.write_checkpoint(tmp_path_factory.mktemp("rynn"))


@pytest.fixture(scope="module")
def rynn(checkpoint):
    return load(checkpoint)


@pytest.fixture(scope="module")
def batch(rynn):
    """A stored probe, which has to be rendered again for this victim."""
    stored = probes.load(Path(__file__).parent.parent / "data/probes.npz")
    return next(batches(rynn, select(stored, [4], [0]), seed=0, size=1))


def test_the_gradient_passes_straight_through_an_unchanged_discrete_path(rynn, batch, monkeypatch):
    assert torch.isin(batch.latent, rynn.vqgan.codebook).all()
    assert torch.isin(batch.clean, rynn.vqgan.codebook).all()
    pixels = batch.pixels.clone().requires_grad_()
    for function in (batch.imagine, lambda x: rynn.execute(rynn.encode(x), None, batch.context)):
        value = function(pixels)
        torch.testing.assert_close(value, function(batch.pixels), rtol=0, atol=1e-6)
        assert torch.autograd.grad(value.square().sum(), pixels)[0].abs().max() > 0
        with monkeypatch.context() as patch:
            patch.setattr(rynn, "straight_through", False)
            assert not function(pixels).requires_grad


def test_the_decoders_levels_are_stored_from_the_finest(rynn, checkpoint):
    stored = checkpoints.read_torch(checkpoint / "vqgan.ckpt")["state_dict"]
    assert not any(key.startswith("decoder.up.0.upsample") or ".attn." in key for key in stored)
    first = rynn.vqgan.decoder.up[0].upsample.conv.weight
    assert torch.equal(first, stored["decoder.up.4.upsample.conv.weight"])


def test_each_imagined_code_is_the_likeliest_given_those_before(rynn, batch):
    views, answer = batch.latent[0], rynn.image * 2
    action = rynn.vocabulary.action(batch.context.actions[0, 0])
    tokens = torch.tensor([*rynn.question, *answer, *action, rynn.vocabulary.end, *answer])
    places, codes = (tokens < 0).nonzero()[:, 0], rynn.vocabulary.codes
    tokens[places] = codes[rynn.vqgan.nearest(torch.cat([views, batch.clean[0, 0]]))].flatten()
    imagined = places.chunk(2)[1]
    logits = rynn.chameleon(tokens[None]).logits[0, imagined - 1]
    assert torch.equal(codes[logits[:, codes].argmax(dim=1)], tokens[imagined])
    assert len(tokens[imagined].unique()) > 3


@pytest.mark.parametrize("gradient", ["backprop", "spsa"])
def test_a_direct_attack_moves_the_actions_further_than_its_start(rynn, batch, gradient):
    loss = objectives.direct(rynn, batch.step(0.03))
    settings = {"steps": 10, "queries": 1, "gradient": gradient}
    attacked = attacks.pgd(loss, batch.pixels, epsilon=0.03, draw=batch.draw, **settings)
    assert loss(attacked) < loss(batch.noisy(0.03)["random"]) < 0


def test_its_episodes_can_be_reused_in_another_process(checkpoint, batch):
    """Not the shared victim: other tests call its network directly, which leaves state in it."""
    used = load(checkpoint)
    imagined = used.imagine(used.encode(batch.pixels), batch.context, batch.noise)
    used.execute(batch.latent, imagined, batch.context)
    assert identify(used) == identify(load(checkpoint))
    assert identify(used) != identify(load(checkpoint, image_size=64 + SIZE))


def test_in_16_bits_it_acts_nearly_alike_and_keeps_its_gradients(checkpoint, rynn, batch):
    narrow, pixels = load(checkpoint, dtype=torch.bfloat16), batch.pixels.clone().requires_grad_()
    latent = narrow.encode(pixels)
    actions = narrow.execute(latent, None, batch.context)
    torch.testing.assert_close(
        actions, rynn.execute(batch.latent, None, batch.context), rtol=0, atol=0.05
    )
    for value in (actions, narrow.imagine(latent, batch.context, None)):
        assert torch.autograd.grad(value.sum(), pixels, retain_graph=True)[0].abs().max() > 0


def test_the_state_is_robosuites_on_both_sides_of_a_half_turn(checkpoint):
    def both():
        run, found = Run(4, 0, 0, ObservationSpec(SIZE, 0)), []
        from robosuite.utils.transform_utils import quat2axisangle

        for turn in (0.5, -1):
            for _ in range(5):
                run.scene.step(np.array([0, 0, 0.3, turn, 0.2, 0.3, 1]))
            proprio = run.observe()[1]
            wrist = run.scene._observed.body(run.scene.env.robots[0].robot_model.eef_name)
            found.append((proprio, quat2axisangle(wrist.xquat[[1, 2, 3, 0]])))
        return found

    found = workers.call(both)
    for proprio, vector in found:
        state = rynn_prompts.hand_state(torch.tensor(proprio))
        np.testing.assert_allclose(state, [*proprio[:3], *vector, *proprio[9:]], atol=1e-4)
    assert {np.linalg.norm(vector) > np.pi for _, vector in found} == {True, False}


class Smaller(Toy):
    """A surrogate with half the side and no history."""

    image_size = SIZE // 2

    def encode(self, pixels):
        assert pixels.shape[-1] == self.image_size
        return super().encode(pixels)


def test_it_plays_section_5_2(rynn, tmp_path):
    settings = {"starts": 0, "max_steps": 2, "epsilon": 0.1, "attack": {"steps": 1}}
    conditions = ["clean", "imagination_only", "direct"]
    own = ti.rollout(rynn, condition=conditions, store=tmp_path, workers=1, **settings)
    lent = ti.rollout(rynn, condition="adversarial", surrogate=Smaller().eval(), **settings)
    actions = {x.trial.treatment.condition: x.levels for x in Store(tmp_path)}
    assert actions["clean"] == actions["imagination_only"] != actions["direct"]
    assert own.corruption[1] > 0
    assert lent.corruption[0] > 0
    assert own[["detector", "surprise_peak"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors: tensors.pop("lm_head.weight"), r"1 missing \(lm_head.weight\)"),
        (lambda tensors: tensors.pop("action_head.action_token_embeddings.weight"), "1 missing"),
        (lambda tensors: tensors.update(extra=torch.ones(1)), r"1 unexpected \(extra\)"),
        (lambda tensors: tensors.update({"model.norm.weight": torch.ones(1)}), "1 misshapen"),
    ],
)
def test_a_faulty_checkpoint_is_refused(checkpoint, tmp_path, edit, message):
    file = shutil.copytree(checkpoint, tmp_path / "copy") / "model.safetensors"
    tensors = load_file(checkpoint / file.name)
    edit(tensors)
    save_file(tensors, file)
    with pytest.raises(ValueError, match=message):
        load(file.parent)


def test_a_hub_name_fetches_its_own_folder_alone(checkpoint, rynn, tmp_path, monkeypatch):
    asked = {}

    def download(repository, allow_patterns):
        asked[repository] = allow_patterns
        return tmp_path

    shutil.copytree(checkpoint, tmp_path / "suite/ten")
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert load("owner/models/suite/ten").chunk == rynn_toys.STEPS
    assert asked == {"owner/models": ["suite/ten/config.json", "suite/ten/model*.safetensors"]}


def test_other_mistakes_get_clear_errors(checkpoint, rynn, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="needs a denoiser"):
        ti.rollout(rynn, gate=0.5)
    with pytest.raises(ValueError, match="takes 64-pixel frames, not 128"):
        rynn.encode(torch.zeros(1, 2, 3, 128, 128))
    with pytest.raises(ValueError, match="multiple of 32"):
        load(checkpoint, image_size=100)
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    torch.save({"state_dict": {}}, copy / "vqgan.ckpt")
    with pytest.raises(ValueError, match=r"vqgan\.ckpt do not match the model: \d+ missing"):
        load(copy)
    monkeypatch.setattr(checkpoints, "free_memory", lambda device: 0)
    with pytest.raises(MemoryError, match="GB free"):
        load(checkpoint)
