"""The scripted expert on its own, with no pushes."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int8

from trusted_imagination.episodes.play import to_levels
from trusted_imagination.sim.tasks import ACTION_LEVELS, MAX_STEPS
from trusted_imagination.training.expert import advise
from trusted_imagination.training.plans import Lesson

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
