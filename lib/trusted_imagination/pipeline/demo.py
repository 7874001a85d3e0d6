"""Play a clean and an attacked episode live, and save a video of both."""

import argparse
import tempfile

import trusted_imagination as ti
from trusted_imagination.pipeline.commands import run_command
from trusted_imagination.pipeline.project import open_project


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, help="in place of `videos.start`")
    start = parser.parse_args().start
    root, params = open_project()
    with tempfile.TemporaryDirectory() as empty:  # so that both episodes are really played
        episodes = ti.rollout(
            ti.load_victim(params.victims.planner),
            condition=["clean", "adversarial"],
            task=params.videos.task,
            starts=params.videos.start if start is None else start,
            epsilon=params.videos.planner_epsilon,
            seed=params.seed,
            attack=params.attack,
            store=empty,
            **params.rollout.model_dump(exclude={"platform"}),
        )
        shown = episodes[["victim", "condition", "epsilon", "success", "steps", "detector"]]
        print(shown.to_string(index=False))
        film = ti.replay(episodes)
    for name in ("demo.mp4", "demo.webp"):
        print(f"Saved {film.save(root / 'demo' / name)}")


if __name__ == "__main__":
    run_command(main)
