from pathlib import Path

import hypothesis
import numpy as np
import pytest
import torch

import trusted_imagination as ti
from trusted_imagination import probes
from trusted_imagination.observations import observe
from trusted_imagination.sim.tasks import instruction

ROOT = Path(__file__).parent.parent

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _private_store(tmp_path, monkeypatch):
    monkeypatch.setenv("TI_STORE", str(tmp_path / "default-store"))


@pytest.fixture(scope="session")
def victim():
    return ti.load_victim("latent", device="cpu")


@pytest.fixture(scope="session")
def real(victim):
    """Two probes: frames, context and sampler noise."""
    chosen = probes.load(ROOT / "data/probes.npz")[2:11:8]
    pixels, context = observe(
        victim,
        np.stack([probe.pixels for probe in chosen]),
        np.stack([probe.proprio for probe in chosen]),
        [instruction(probe.task) for probe in chosen],
    )
    actions = torch.tensor(np.stack([probe.actions for probe in chosen])).float()
    noise = torch.randn(2, *victim.noise_shape, generator=torch.Generator().manual_seed(0))
    return pixels, context._replace(actions=actions), noise
