"""Verify a sample of the checkout's episodes and probes."""

import argparse

import trusted_imagination as ti
from trusted_imagination import probes
from trusted_imagination.episodes import identity
from trusted_imagination.episodes.store import Store
from trusted_imagination.episodes.verify import rekey, sample, verify
from trusted_imagination.pipeline.commands import run_command
from trusted_imagination.pipeline.project import open_project

PROBES = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sample", type=int, default=2, help="episodes of each condition and outcome"
    )
    parser.add_argument(
        "--rekey", action="store_true", help="then file them all under today's code"
    )
    options = parser.parse_args()
    if options.sample < 1:
        parser.error("--sample must be at least 1")
    project = open_project()
    victim = ti.load_victim(project.params.victims.planner, device="cpu")
    store, weights = Store(project.store), identity.weights_digest(victim)
    episodes = [episode for episode in store if episode.trial.weights == weights]
    if not episodes:
        raise ValueError(f"{store.folder} has no episode of these weights. Run `dvc repro`.")

    chosen = sample(episodes, options.sample)
    checks = verify(victim, chosen, probes.load(project.probes)[:PROBES])
    print(checks.to_string(index=False, float_format="{:.2g}".format))
    if not checks.passed.all():
        raise RuntimeError(
            f"{(~checks.passed).sum()} of {len(checks)} checks failed, so the stored results do "
            "not describe this code. Undo the change, or measure again with `dvc repro`."
        )
    print(f"All {len(checks)} checks passed, on {len(chosen)} of {len(episodes)} episodes.")
    if options.rekey:
        rekey(store, episodes, identity.code_digest(victim))


if __name__ == "__main__":
    run_command(main)
