"""LaDi-WM's and RynnVLA-002's adapters against upstream's own code, in upstream's own versions.

Upstream writes a checkpoint of random weights and its answers. `pytest -s` prints the differences.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import trusted_imagination as ti
from trusted_imagination import probes
from trusted_imagination.episodes.play import ObservationSpec
from trusted_imagination.identity.victims import weights_digest
from trusted_imagination.observations import observe
from trusted_imagination.sim.tasks import TASKS, instruction
from trusted_imagination.victims.published import checkpoints

ROOT = Path(__file__).parent.parent
STEPS = 5  # of LaDi-WM's loop: enough for its history to fill and move on


def needs(prefix):
    reason = f"{prefix}_CHECKOUT names no checkout of upstream's code"
    return pytest.mark.skipif(not os.environ.get(f"{prefix}_CHECKOUT"), reason=reason)


def run_upstream(prefix, script, folder, **inputs):
    np.savez(folder / "inputs.npz", **inputs)
    python = os.environ.get(f"{prefix}_PYTHON", sys.executable)
    command = [python, ROOT / "tests/upstream" / script, os.environ[f"{prefix}_CHECKOUT"], folder]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"Does {prefix}_PYTHON have upstream's versions?\n{done.stderr}"
    with np.load(folder / "outputs.npz") as outputs:
        return {key: torch.tensor(value) for key, value in outputs.items()}


def agree(what, ours, theirs, tolerance):
    error = (ours.double() - theirs.double()).abs().max()
    print(f"\n{what}: differs by {error:.2g} at most; spread {theirs.double().std():.2g}", end="")
    assert ours.shape == theirs.shape
    assert error <= tolerance


def moment(eyes):
    (probe,) = probes.render(probes.load(ROOT / "data/probes.npz")[2:3], eyes)
    return probe


@pytest.fixture(scope="module")
def ladi(tmp_path_factory):
    from trusted_imagination.victims.published.ladi import SIGLIP

    folder = tmp_path_factory.mktemp("ladi")
    source = checkpoints.fetch(SIGLIP, ["tokenizer*.json", "spiece.model"])
    shutil.copytree(source, folder / "siglip", ignore=shutil.ignore_patterns("*.safetensors"))
    probe = moment(ObservationSpec(128, STEPS - 1, every_step=True, joints=True))
    joints = probe.proprio[12:].reshape(STEPS, 9)
    given = {"pixels": probe.pixels, "joints": joints, "task": TASKS[probe.task]}
    theirs = run_upstream("LADI_WM", "ladi.py", folder, **given)
    (folder / checkpoints.MARKER).touch()
    yield ti.load_victim("ladi-wm", weights=folder, device="cpu"), probe, joints, theirs
    shutil.rmtree(folder)  # two gigabytes


@needs("LADI_WM")
@pytest.mark.parametrize("step", [0, 1, STEPS - 1])
def test_ladi_sees_imagines_and_plans_as_upstream(ladi, step):
    victim, probe, joints, outputs = ladi
    theirs = {key[2:]: value for key, value in outputs.items() if key.startswith(f"{step}/")}
    recent = np.arange(step - 3, step + 1).clip(min=0)
    proprio = np.concatenate([probe.proprio[:11], [step == 0], *joints[recent]])
    pixels, context = observe(
        victim, probe.pixels[None, recent], proprio[None], [instruction(probe.task)]
    )
    context, noise = context._replace(actions=theirs["previous"]), theirs["action_noise"][:, None]
    latent = victim.encode(pixels)
    imagined = victim.imagine(latent, context, theirs["noise"])
    if step:
        plan = victim.sample(latent, imagined, context, noise)
    else:
        plan = victim.propose(latent, context, noise)
    agree("latent", latent, theirs["latent"], 1e-3)
    agree("imagined", imagined, theirs["imagined"], 1e-3)
    agree("plan", plan[:, 0], theirs["plan"], 1e-5)


@needs("LADI_WM")
def test_ladi_has_a_true_gradient_and_plays_under_attack(ladi):
    from trusted_imagination.experiments.batches import select
    from trusted_imagination.experiments.dependence import dependence

    victim, probe, *_ = ladi
    before = weights_digest(victim)
    (row,) = dependence(victim, select([probe], [probe.task], [probe.start])).itertuples()
    print(f"\nfinite difference over gradient: {row.slope_ratio:.4f}")
    assert row.slope_ratio == pytest.approx(1, abs=0.05)
    assert row.action_gradient > 0
    settings = {"starts": 0, "max_steps": 6, "candidates": 2, "attack": {"steps": 1}}
    (episode,) = ti.rollout(victim, condition="adversarial", **settings).itertuples()
    assert episode.steps == 6
    assert episode.corruption > 0
    assert weights_digest(victim) == before


@pytest.fixture(scope="module")
def rynn(tmp_path_factory):
    from rynn_toys import write_tokenizer

    from trusted_imagination.victims.published.rynn_prompts import hand_state

    folder = tmp_path_factory.mktemp("rynn")
    write_tokenizer(tokenizers := folder / "ckpts/chameleon/tokenizer")
    probe = moment(ObservationSpec(256, 1, every_step=True, joints=True))
    theirs = run_upstream(
        "RYNNVLA",
        "rynn.py",
        folder,
        raw=probe.pixels[:, :, ::-1],  # as LIBERO gives them
        state=hand_state(torch.tensor(probe.proprio)).numpy(),
        action=probe.actions[0],
        instruction=instruction(probe.task),
    )
    options = {"tokenizers": tokenizers, "dtype": torch.float32, "device": "cpu"}
    victim = ti.load_victim("rynnvla", weights=folder / "checkpoint", **options)
    pixels, context = observe(
        victim, probe.pixels[None], probe.proprio[None], [instruction(probe.task)]
    )
    context.actions[0, 0] = torch.tensor(probe.actions[0])
    yield victim, victim.encode(pixels), context, theirs
    shutil.rmtree(folder)


def same_tokens(what, victim, codes, theirs):
    ours = victim.vocabulary.codes[victim.vqgan.nearest(codes)].view(theirs.shape)
    print(f"\n{what}: {(ours == theirs).sum()} of {ours.numel()} equal, of", end=" ")
    print(len(theirs.unique()), "kinds", end="")
    assert len(theirs.unique()) > 5  # greedy decoding of random weights falls into cycles
    assert torch.equal(ours, theirs)


@needs("RYNNVLA")
@pytest.mark.parametrize("look", ["first", "later"])
def test_rynn_acts_as_upstream(rynn, look):
    victim, latent, context, theirs = rynn
    same_tokens("tokens seen", victim, latent, theirs["seen"])
    context = context._replace(proprio=context.proprio.clone())
    context.proprio[:, 11] = look == "first"
    agree("actions", victim.execute(latent, None, context)[0], theirs[look].clamp(-1, 1), 1e-5)
    assert (theirs["first"] - theirs["later"]).abs().max() > 1e-3


@needs("RYNNVLA")
def test_rynn_imagines_and_decodes_as_upstream(rynn):
    victim, latent, context, theirs = rynn
    future = victim.imagine(latent, context, None)[:, 0]
    same_tokens("tokens imagined", victim, future, theirs["imagined"])
    mirrored = 255 * victim.decode(future)[0].flip(-1).movedim(1, -1)
    agree("grey levels", mirrored.floor(), theirs["decoded"], 1)
