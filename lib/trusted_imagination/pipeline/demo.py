"""Play a clean and an attacked episode live, and save them side by side."""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import imageio.v3 as iio

import trusted_imagination as ti
from trusted_imagination.episodes.store import Store
from trusted_imagination.pipeline.commands import run_command
from trusted_imagination.pipeline.project import open_project
from trusted_imagination.report.video import side_by_side

CONDITIONS = ["clean", "adversarial"]
LOOKS_A_SECOND = 8  # twice real time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=0)
    start = parser.parse_args().start
    root, params = open_project()
    victim, frames = ti.load_victim(params.victims.planner), defaultdict(list)
    with tempfile.TemporaryDirectory() as empty:  # so that both episodes are really played
        table = ti.rollout(
            victim,
            task=params.mpc.task,
            starts=start,
            condition=CONDITIONS,
            epsilon=params.mpc.epsilons[0],
            seed=params.seed,
            attack=params.attack,
            candidates=params.mpc.candidates,
            max_steps=params.mpc.max_steps,
            store=empty,
            watch=lambda look: frames[look.trial.treatment.condition].append(look.pixels[-1]),
        )
        episodes = sorted(Store(empty), key=lambda each: each.trial.treatment.attack is not None)
    print(
        table[["victim", "condition", "epsilon", "success", "steps", "detector"]].to_string(
            index=False
        )
    )

    pictures = list(side_by_side(episodes, frames, victim.chunk))
    pictures += pictures[-1:] * 2 * LOOKS_A_SECOND  # time to read the outcome
    folder = Path(root, "demo")
    folder.mkdir(exist_ok=True)
    iio.imwrite(folder / "demo.mp4", pictures, fps=LOOKS_A_SECOND)
    iio.imwrite(folder / "demo.webp", pictures, duration=1000 // LOOKS_A_SECOND, loop=0, quality=60)
    print(f"Saved demo.mp4 and demo.webp in {folder}")


if __name__ == "__main__":
    run_command(main)
