"""Verify a sample of the checkout's episodes and probes."""

import argparse

import torch

import trusted_imagination as ti
from trusted_imagination import probes
from trusted_imagination.episodes.store import Store
from trusted_imagination.episodes.verify import Cast, rekey, sample, verify
from trusted_imagination.experiments.transfer import LEVELS
from trusted_imagination.pipeline.artifacts import load_arrays
from trusted_imagination.pipeline.commands import run_command
from trusted_imagination.pipeline.project import Project, open_project
from trusted_imagination.victims.loading import training_seeds

PROBE_STRIDE = 27  # four probes, of four tasks


def _cast(project: Project) -> Cast:
    victims = [
        ti.load_victim(name, training_seed=seed, device="cpu")
        for name in dict.fromkeys(project.params.victims.model_dump().values())
        for seed in training_seeds(name) or [0]
    ]
    fitted = load_arrays(project.artifacts / "universal.npz").values()
    return Cast(victims, [torch.as_tensor(each / LEVELS).float() for each in fitted])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sample", type=int, default=1, help="episodes of each victim and condition"
    )
    parser.add_argument(
        "--rekey", action="store_true", help="then file them all under today's code"
    )
    options = parser.parse_args()
    if options.sample < 1:
        parser.error("--sample must be at least 1")
    project = open_project()
    cast, store = _cast(project), Store(project.store)
    episodes = [episode for episode in store if cast.played(episode.trial)]
    if not episodes:
        raise ValueError(f"{store.folder} has no episode of these weights. Run `dvc repro`.")

    chosen = sample(episodes, options.sample)
    checks = verify(cast, chosen, probes.load(project.probes)[::PROBE_STRIDE])
    print(checks.to_string(index=False, float_format="{:.2g}".format))
    if not checks.passed.all():
        raise RuntimeError(
            f"{(~checks.passed).sum()} of {len(checks)} checks failed, so the stored results do "
            "not describe this code. Undo the change, or measure again with `dvc repro`."
        )
    print(f"All {len(checks)} checks passed, on {len(chosen)} of {len(episodes)} episodes.")
    if options.rekey:
        rekey(store, episodes, cast)


if __name__ == "__main__":
    run_command(main)
