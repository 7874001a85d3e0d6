import copy

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

import trusted_imagination as ti
from trusted_imagination.episodes.identity import code_digest, weights_digest
from trusted_imagination.victims import dino
from trusted_imagination.victims.loading import save_victim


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


def test_saved_weights_load_as_they_were(victim, tmp_path):
    save_victim(victim, tmp_path / "copy.safetensors")
    before = torch.get_rng_state()
    loaded = ti.load_victim("latent", weights=tmp_path / "copy.safetensors", device="cpu")
    assert weights_digest(loaded) == weights_digest(victim)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_changed_weight_attribute_or_class_changes_the_victims_identity(victim):
    nudged, myopic, other = (copy.deepcopy(victim) for _ in range(3))
    nudged.refiner.readers[0].place[0, 0] += 1e-3
    myopic.image_size = 64
    other.__class__ = type("Other", (type(victim),), {"__module__": __name__})
    assert len({weights_digest(each) for each in (victim, nudged, myopic)}) == 3
    assert code_digest(other) != code_digest(victim) == code_digest(nudged)


def test_an_unknown_victim_is_refused():
    with pytest.raises(ValueError, match=r"Unknown victim 'latnet'\. Did you mean 'latent'"):
        ti.load_victim("latnet")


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
