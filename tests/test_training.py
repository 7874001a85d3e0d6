import numpy as np
import pytest
import safetensors.numpy
import torch
import torch.nn.functional as F
from conftest import ROOT

import trusted_imagination as ti
from trusted_imagination import probes
from trusted_imagination.sim.tasks import instruction
from trusted_imagination.training import fitting
from trusted_imagination.training.dataset import Dataset, augment
from trusted_imagination.training.fitting import Split, Trainer
from trusted_imagination.training.train import BUDGETS, train
from trusted_imagination.victims.blocks import Block
from trusted_imagination.victims.loading import borrowed

LOOKS = 6


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """Two made-up demonstrations of one lesson. Each row's proprioception holds its number."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("demonstrations")
    pixels = np.concatenate([x.pixels for x in probes.load(ROOT / "data/probes.npz")[: 2 * LOOKS]])
    for index, rows in enumerate(np.arange(2 * LOOKS).reshape(2, LOOKS)):
        label = random.uniform(-1, 1, (LOOKS, 5, 7)).astype("f")
        columns = {
            "pixels": pixels[rows],
            "proprio": np.tile(rows[:, None] / 100, 11).astype("f"),
            "action": label,
            "executed": label + 0.1,
            "remaining": np.linspace(0.35, 0, LOOKS, dtype="f"),
            "lost": np.arange(LOOKS) >= 4,
        }
        safetensors.numpy.save_file(columns, folder / f"{index}.safetensors")
    return {"do it": sorted(folder.iterdir())}


def test_a_future_never_crosses_into_another_episode_and_held_out_rows_stay_out(shown):
    data = Dataset(shown, "cpu")
    rows = data.split(ahead=1, on_course=False)
    assert [x.tolist() for x in rows] == [[0, 1, 2, 3, 4], [6, 7, 8, 9, 10]]
    assert data.split().train.tolist() == [0, 1, 2, 3]
    assert data.gain[:4].tolist() == pytest.approx([1, 1, 1, -2])

    victim = ti.load_victim("video", device="cpu")
    data.encode(victim, copies=1)
    with fitting.mixed_precision(torch.device("cpu")):
        plain = victim.encode(data.frames(torch.arange(2 * LOOKS), torch.zeros(2 * LOOKS, 2, 8)))
    present, future = data.sample(torch.tensor([0]), ahead=2)
    torch.testing.assert_close(
        torch.cat([present, future[0]]), plain[:3].float(), atol=0.01, rtol=0
    )


def test_a_zero_style_changes_nothing_and_a_shift_moves_the_frame():
    frames = torch.rand(1, 2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    style = torch.zeros(1, 2, 8)
    assert torch.equal(augment(frames, style), frames)
    style[..., 0] = 1
    assert torch.equal(augment(frames, style)[..., :-2, :], frames[..., 2:, :])


def regress(folder, fail_at=None):
    torch.manual_seed(0)
    block, inputs, calls = Block(8, 1), torch.randn(64, 3, 8), []

    def loss(rows):
        calls.append(rows)
        if len(calls) == fail_at:
            raise KeyboardInterrupt
        return {"error": F.mse_loss(block(inputs[rows]), 1.5 * inputs[rows] + 0.5)}

    trainer = Trainer(folder, 0, {"block": (120, 16)})
    trainer.fit("block", block, loss, Split(torch.arange(48), torch.arange(48, 64)))
    return block.state_dict(), trainer.curves.drop(columns="seconds"), len(calls)


def test_a_stopped_fit_resumes_to_the_weights_of_an_unbroken_one(tmp_path):
    weights, curves, calls = regress(tmp_path / "unbroken")
    assert curves.held_out.iloc[-1] < curves.held_out.iloc[0] / 2
    with pytest.raises(KeyboardInterrupt):
        regress(tmp_path / "broken", fail_at=calls // 2 + 3)
    again, same_curves, remaining = regress(tmp_path / "broken")
    assert remaining == calls // 2 and same_curves.equals(curves)
    assert all(torch.equal(weights[key], again[key]) for key in weights)


@pytest.mark.parametrize("name", BUDGETS)
def test_each_recipe_trains_every_part_and_its_weights_load(name, shown, tmp_path, monkeypatch):
    monkeypatch.setenv("TI_CACHE", str(tmp_path))
    monkeypatch.setattr(fitting, "Block", type(None))  # Muon takes seconds a step on a CPU
    reached, fit = set(), Trainer.fit

    def spy(self, part, module, *rest, **options):
        before = [p.clone() for p in module.parameters()]
        fit(self, part, module, *rest, **options)
        moved = zip(module.parameters(), before, strict=True)
        reached.update(p for p, old in moved if (p - old).abs().max() > 1e-4)

    monkeypatch.setattr(Trainer, "fit", spy)
    path = tmp_path / "weights.safetensors"
    lesson = {instruction(4): shown["do it"]}
    curves = train(name, lesson, path, budgets=dict.fromkeys(BUDGETS[name], (2, 2)), copies=1)
    assert list(curves.part.unique()) == list(BUDGETS[name])
    loaded = ti.load_victim(name, weights=path, device="cpu")
    assert len(reached) == len(dict(loaded.named_parameters()).keys() - borrowed(loaded).keys())


def test_a_head_cannot_learn_an_instruction_that_its_twin_lacks(shown, tmp_path):
    with pytest.raises(ValueError, match="instruction of `latent`"):
        train("latent-mpc", shown, tmp_path / "weights")


def test_an_unknown_part_is_refused(shown, tmp_path):
    with pytest.raises(ValueError, match="Did you mean 'backbone'"):
        train("token", shown, tmp_path / "weights", budgets={"backbones": (1, 2)})
