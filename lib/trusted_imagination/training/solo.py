"""The scripted experts on their own, with no pushes: their episodes and their success rates."""

import itertools
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Int8

from trusted_imagination._runtime import workers
from trusted_imagination.episodes.play import to_levels
from trusted_imagination.sim.tasks import ACTION_LEVELS, MAX_STEPS
from trusted_imagination.training.demonstrations import begin
from trusted_imagination.training.expert import advise
from trusted_imagination.training.plans import LESSONS, Lesson

if TYPE_CHECKING:
    from trusted_imagination.sim.scene import Scene


def solve(scene: "Scene", lesson: Lesson) -> Int8[np.ndarray, "steps 7"] | None:
    """The expert's action levels until LIBERO's test passes, or None if time runs out."""
    levels = []
    for _ in range(MAX_STEPS):
        levels.append(to_levels(advise(scene, lesson).action))
        if scene.step(levels[-1] / ACTION_LEVELS):
            return np.array(levels, dtype=np.int8)
    return None


def _steps(instruction: str, seed: int) -> float:
    scene, lesson, _ = begin(instruction, seed)
    levels = solve(scene, lesson)
    return np.nan if levels is None else len(levels)


def measure_experts(episodes: int) -> pd.DataFrame:
    """One row an instruction, over fresh placements. `mean_steps` is that of the successes."""
    jobs = list(itertools.product(LESSONS, range(episodes)))
    table = pd.DataFrame(
        [(LESSONS[text].task, text) for text, _ in jobs], columns=["task", "instruction"]
    )
    table["steps"] = workers.ordered(
        lambda job: _steps(*job), jobs, group=lambda job: LESSONS[job[0]].task
    )
    steps = table.groupby(["task", "instruction"], sort=False).steps
    return steps.agg(successes="count", episodes="size", mean_steps="mean").reset_index()
