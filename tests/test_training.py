import numpy as np
import pytest
import torch

from trusted_imagination.sim import assets
from trusted_imagination.sim.tasks import instruction
from trusted_imagination.training import demonstrations
from trusted_imagination.training import latent as training
from trusted_imagination.victims.latent import LatentVictim


def test_a_demonstration_succeeds_and_every_part_learns_from_it(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBERO_ASSETS", str(assets.locate()))
    monkeypatch.setenv("TI_CACHE", str(tmp_path))
    paths = demonstrations.collect(4, [0])
    shown = np.load(paths[0])
    assert shown["success"].any() and not shown["success"][0]
    assert not np.array_equal(shown["action"], shown["executed"])

    torch.manual_seed(0)
    victim = LatentVictim([instruction(4)]).requires_grad_(False).eval()
    training.fit_whitening(victim, paths)
    data = training.encode(victim, paths, instruction(4))
    assert torch.equal(data.future(data.with_future)[-1, -1], data.latent[-1])
    for fit in (
        training.fit_world,
        training.fit_drafter,
        training.fit_progress,
        training.fit_refiner,
    ):
        curve = fit(victim, data, 30)
        assert curve[-5:].mean() < curve[:5].mean()


def test_a_task_without_an_expert_is_refused():
    with pytest.raises(ValueError, match="Task 3 has no scripted expert"):
        demonstrations.collect(3, [0])
