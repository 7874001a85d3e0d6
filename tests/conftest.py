from pathlib import Path

import hypothesis
import pytest

import trusted_imagination as ti
from trusted_imagination import probes
from trusted_imagination.experiments.batches import batches, select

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
    every = select(probes.load(ROOT / "data/probes.npz"), range(2), range(10))
    (batch,) = batches(victim, every[2:11:8], seed=0, size=2)
    return batch.pixels, batch.context, batch.noise
