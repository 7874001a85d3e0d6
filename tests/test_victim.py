import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

import trusted_imagination as ti
from trusted_imagination import attacks, objectives
from trusted_imagination.identity.victims import identify, weights_digest
from trusted_imagination.victims import blocks, dino
from trusted_imagination.victims.loading import VICTIMS, save_victim


def test_the_features_are_those_of_transformers_dinov2(victim, real):
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(
        hidden_size=384, num_attention_heads=6, num_hidden_layers=5, image_size=518
    )
    reference = Dinov2Model.from_pretrained(dino.checkpoint().parent, config=config).eval()
    images = F.interpolate(real[0][0], 112, mode="bilinear")
    mean, std = (torch.tensor(x).view(3, 1, 1) for x in (dino.IMAGENET_MEAN, dino.IMAGENET_STD))
    tokens = reference((images - mean) / std, output_hidden_states=True).hidden_states[4]
    expected = F.layer_norm(tokens[:, 1:], (384,))
    torch.testing.assert_close(victim.pretrained(real[0])[0], expected, atol=2e-3, rtol=0)


@pytest.fixture(scope="module")
def victims(victim):
    return {"latent": victim} | {x: ti.load_victim(x, device="cpu") for x in ("video", "token")}


def problem(victim, real):
    noise = torch.randn(2, *victim.noise_shape, generator=torch.Generator().manual_seed(0))
    latent = victim.encode(real[0])
    return latent, real[1], noise, victim.imagine(latent, real[1], noise)


def test_saved_weights_load_to_within_their_8_bits(tmp_path):
    torch.manual_seed(0)
    victim = VICTIMS["token"](["a", "b"]).requires_grad_(False)
    save_victim(victim, tmp_path / "copy.safetensors")
    before = torch.get_rng_state()
    loaded = ti.load_victim("token", weights=tmp_path / "copy.safetensors", device="cpu")
    assert torch.equal(torch.get_rng_state(), before) and loaded.instructions == ("a", "b")
    for key, tensor in victim.state_dict().items():
        assert (loaded.state_dict()[key] - tensor).abs().max() <= tensor.abs().max() / 250, key


def test_cells_survive_merging_and_a_token_is_a_square_of_one_view():
    cells = torch.arange(2 * 64 * 24).view(1, 2, 8, 8, 24)
    assert torch.equal(blocks.split(blocks.merge(cells)), cells)
    assert torch.equal(blocks.merge(cells)[0, 16 + 5], cells[0, 1, 2:4, 2:4].flatten())


@pytest.mark.parametrize(("name", "reads"), [("latent", True), ("video", True), ("token", False)])
def test_whose_actions_read_the_imagination(victims, real, name, reads):
    latent, context, _, imagined = problem(victims[name], real)
    own, lent = (victims[name].execute(latent, x, context) for x in (imagined, imagined.flip(0)))
    assert torch.equal(own, lent) != reads


@pytest.mark.parametrize(("name", "reads"), [("latent", True), ("video", False), ("token", True)])
def test_whose_imagination_reads_the_actions(victims, real, name, reads):
    latent, context, noise, imagined = problem(victims[name], real)
    other = victims[name].imagine(latent, context._replace(actions=-context.actions), noise)
    assert torch.equal(imagined, other) != reads


def test_videos_attention_is_block_causal(victims, real):
    transformer = copy.deepcopy(victims["video"].transformer)
    latent, context, noise, imagined = problem(victims["video"], real)
    usual = transformer(imagined, latent, context, torch.zeros(2))
    other_future = transformer(noise, latent, context, torch.zeros(2))
    transformer.queries.neg_()
    other_actions = transformer(imagined, latent, context, torch.zeros(2))
    assert [*map(torch.equal, usual, other_future)] == [True, False, False]
    assert [*map(torch.equal, usual, other_actions)] == [True, True, False]


@pytest.mark.parametrize("name", ["latent", "video"])
def test_the_sampler_ends_where_a_perfect_denoiser_points(victims, real, name):
    victim = copy.copy(victims[name])
    latent, context, noise, goal = problem(victim, real)
    victim.denoise = lambda *_: goal
    torch.testing.assert_close(victim.imagine(latent, context, noise), goal, atol=1e-4, rtol=0)
    velocity = victim.velocity(victim.noised(goal, latent, noise, 0.9), latent, context, 0.9)
    source = victim.noised(goal, latent, noise, 1.0)
    torch.testing.assert_close(velocity, source - goal, atol=1e-4, rtol=0)


def test_tokens_are_discrete_and_only_spsa_attacks_them_once_the_gradient_is_severed(victims, real):
    through, severed = victims["token"], copy.copy(victims["token"])
    severed.straight_through = False
    latent, context, noise, clean = problem(through, real)
    assert {*latent.unique().tolist(), *clean.unique().tolist()} <= {x / 2 for x in range(-4, 5)}
    assert torch.equal(problem(severed, real)[3], clean)

    draw = attacks.uniform_like(real[0], torch.Generator().manual_seed(0))
    loss = objectives.untargeted(severed, context, noise, clean=clean)
    attack = functools.partial(attacks.pgd, pixels=real[0], epsilon=0.1, draw=draw, steps=3)
    with pytest.raises(RuntimeError, match="spsa"):
        attack(loss)
    straight = attack(objectives.untargeted(through, context, noise, clean=clean))
    queried, start = (
        attack(loss, gradient="spsa", queries=2),
        attacks.perturb(real[0], draw, epsilon=0.1),
    )
    assert (loss(straight) < loss(queried)).all() and (loss(queried) < loss(start)).all()


def test_a_changed_weight_attribute_or_class_changes_the_victims_identity(victim):
    nudged, myopic, other = (copy.deepcopy(victim) for _ in range(3))
    nudged.refiner.trunk.embedder.places[0, 0] += 1e-3
    myopic.image_size = 64
    other.__class__ = type("Other", (type(victim),), {"__module__": __name__})
    assert weights_digest(nudged) != weights_digest(victim) == weights_digest(other)
    assert len({identify(each) for each in (victim, nudged, myopic, other)}) == 4


def test_an_unknown_victim_is_refused():
    with pytest.raises(ValueError, match=r"Unknown victim 'latnet'\. Did you mean 'latent'"):
        ti.load_victim("latnet")
    with pytest.raises(ValueError, match=r"training seed of `video` '1'.* Choose from: 0"):
        ti.load_victim("video", training_seed=1)


def test_other_files_are_not_taken_for_weights(tmp_path):
    save_file({"x": torch.zeros(1)}, tmp_path / "other.safetensors")
    (tmp_path / "pickle.pt").write_bytes(b"\x80\x02 not safetensors")
    for name in ("other.safetensors", "pickle.pt"):
        with pytest.raises(ValueError, match="does not hold `latent` weights"):
            ti.load_victim("latent", weights=tmp_path / name)


def test_dinov2_comes_from_a_named_folder(victim, tmp_path, monkeypatch):
    downloaded = dino.checkpoint()
    monkeypatch.setenv("DINOV2_PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="DINOV2_PATH names"):
        ti.load_victim("latent")
    (tmp_path / dino.FILE).symlink_to(downloaded)
    assert weights_digest(ti.load_victim("latent")) == weights_digest(victim)
