"""Play a clean and an attacked episode live, and save them side by side."""

import argparse

import imageio.v3 as iio

import trusted_imagination as ti
from trusted_imagination.pipeline.commands import run_command
from trusted_imagination.pipeline.filming import LOOKS_A_SECOND, film
from trusted_imagination.pipeline.project import open_project


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, help="in place of `videos.start`")
    start = parser.parse_args().start
    root, params = open_project()
    table, pictures = film(
        ti.load_victim(params.victims.planner),
        "adversarial",
        task=params.videos.task,
        starts=params.videos.start if start is None else start,
        epsilon=params.videos.planner_epsilon,
        seed=params.seed,
        attack=params.attack,
        **params.rollout.model_dump(exclude={"platform"}),
    )
    shown = table[["victim", "condition", "epsilon", "success", "steps", "detector"]]
    print(shown.to_string(index=False))

    folder = root / "demo"
    folder.mkdir(exist_ok=True)
    iio.imwrite(folder / "demo.mp4", pictures, fps=LOOKS_A_SECOND)
    iio.imwrite(folder / "demo.webp", pictures, duration=1000 // LOOKS_A_SECOND, loop=0, quality=60)
    print(f"Saved demo.mp4 and demo.webp in {folder}")


if __name__ == "__main__":
    run_command(main)
