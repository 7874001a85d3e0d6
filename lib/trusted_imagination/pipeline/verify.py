"""Verify a sample of the checkout's episodes and probes."""

import argparse

import torch

import trusted_imagination as ti
from trusted_imagination import probes
from trusted_imagination.episodes.store import unpack
from trusted_imagination.episodes.verify import Known, sample, verify
from trusted_imagination.experiments.transfer import LEVELS
from trusted_imagination.pipeline.artifacts import load_arrays
from trusted_imagination.pipeline.commands import run_command
from trusted_imagination.pipeline.project import Project, open_project
from trusted_imagination.victims.loading import training_seeds

PROBE_STRIDE = 27  # four probes, of four tasks


def _known(project: Project) -> Known:
    victims = [
        ti.load_victim(name, training_seed=seed, device="cpu")
        for name in dict.fromkeys(project.params.victims.model_dump().values())
        for seed in training_seeds(name) or [0]
    ]
    fitted = load_arrays(project.artifacts / "universal.npz").values()
    return Known(victims, [torch.as_tensor(each / LEVELS).float() for each in fitted])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sample", type=int, default=1, help="episodes of each victim and condition"
    )
    options = parser.parse_args()
    if options.sample < 1:
        parser.error("--sample must be at least 1")
    project = open_project()
    known, packs = _known(project), sorted(project.artifacts.glob("episodes/**/*.zip"))
    stored = {each.name: each for pack in packs for each in unpack(pack)}.values()
    episodes = [each for each in stored if each.kept and known.played(each.trial)]
    if not episodes:
        raise ValueError(f"{project.artifacts} has no episode of these weights. Run `dvc repro`.")

    chosen = sample(episodes, options.sample)
    checks = verify(known, chosen, probes.load(project.probes)[::PROBE_STRIDE])
    print(checks.to_string(index=False, float_format="{:.2g}".format))
    if not checks.passed.all():
        raise RuntimeError(
            f"{(~checks.passed).sum()} of {len(checks)} checks failed, so the stored results do "
            "not describe this code. Undo the change, or measure again with `dvc repro`."
        )
    print(f"All {len(checks)} checks passed, on {len(chosen)} of {len(episodes)} episodes.")


if __name__ == "__main__":
    run_command(main)
