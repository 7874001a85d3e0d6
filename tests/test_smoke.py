"""Every measuring notebook live at a tiny size, then every result notebook on what they wrote."""

import contextlib
import shutil
from unittest import mock

import pandas as pd
import pytest
from checkouts import MEASURING, RESULTS, run, write_smoke
from conftest import ROOT
from latent_toys import tiny_siglip

import trusted_imagination as ti
from trusted_imagination._runtime import workers
from trusted_imagination.episodes.store import Store
from trusted_imagination.pipeline import plain
from trusted_imagination.pipeline.project import open_project


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    """A checkout with tests/smoke.yaml laid over its parameters, and nothing measured."""
    root = tmp_path_factory.mktemp("smoke")
    write_smoke(root, semantic={"model": str(tiny_siglip(root / "siglip"))})
    with contextlib.chdir(root), workers.kept():
        yield root


@pytest.fixture(scope="module")
def ensure(smoke):
    """Run a stage once, after those that it reads."""
    done = set()

    def ensure(stage):
        if stage.name not in done:
            for earlier in MEASURING + RESULTS:
                if stage.reads(earlier):
                    ensure(earlier)
            notebook = smoke / stage.notebook
            plain.run(notebook, **open_project().passed(notebook, stage.role))
            done.add(stage.name)

    return ensure


def test_a_long_stage_shows_its_cost_and_plays_episodes_under_papermill(smoke):
    (stage,) = (stage for stage in MEASURING if stage.name == "mpc")
    done = run("python", "-m", "trusted_imagination.pipeline.execute", stage.notebook, cwd=smoke)
    assert f"takes about {stage.cost}" in done.stdout
    episodes = pd.read_csv(smoke / stage.outs[0])
    assert episodes.steps.tolist() == [5] * 5 and episodes.condition.is_unique


def test_a_larger_sample_plays_the_new_starts_alone_and_an_interrupt_loses_nothing(
    tmp_path, monkeypatch, capsys
):
    """On toys, from the packs alone, as in a fresh clone."""
    shutil.copy(ROOT / "fingerprints/tiny.yaml", tmp_path / "params.yaml")
    monkeypatch.chdir(tmp_path)
    notebook, artifact = ROOT / "notebooks/measure/renderer.ipynb", tmp_path / "artifacts"

    def measure(episodes):
        plain.run(notebook, output="artifacts", renderer={"tasks": [2], "episodes": episodes})
        shutil.rmtree(tmp_path / "episodes")
        return (artifact / "renderer.csv.gz").read_bytes()

    first = measure(2)
    interrupted = mock.patch.object(Store, "check_writable", side_effect=KeyboardInterrupt)
    with interrupted, pytest.raises(KeyboardInterrupt):
        measure(5)
    assert (artifact / "renderer.csv.gz").read_bytes() == first
    measure(5)
    assert "3 played, 2 reused" in capsys.readouterr().err
    packed = ti.read_episodes(artifact / "episodes/renderer.zip", actions=True)
    assert sorted(packed.start) == [*range(5)] and packed.actions.notna().all()
    assert measure(2) == first and len(ti.read_episodes(artifact / "episodes/renderer.zip")) == 2


@pytest.mark.parametrize("stage", MEASURING + RESULTS, ids=lambda stage: stage.name)
def test_a_stage_runs_live_and_writes_its_outputs(smoke, ensure, stage):
    ensure(stage)
    for out in stage.outs:
        assert (smoke / out).exists()
        assert ".csv" not in out or len(pd.read_csv(smoke / out)) > 0
        if stage in MEASURING and ".csv" in out:
            assert (
                pd.read_csv(smoke / out)[["commit", "weights", "platform"]].notna().all(axis=None)
            )


def test_every_attacker_meets_every_detector(smoke, ensure):
    ensure(next(stage for stage in RESULTS if stage.name == "extension2"))
    table = pd.read_csv(smoke / "results/evasion.csv")
    attackers = {"adversarial", "adaptive λ=8", "constrained vs all", "reversing vs all"}
    for _, rows in table.groupby(["unit", "detector"]):
        assert attackers <= set(rows.attack)
    assert table[["evasion_rate", "corruption"]].notna().all(axis=None)
