"""A scripted expert. It reads object poses, which no victim may do.

It keeps no state, so it can label any situation that a perturbed or learned policy gets into.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from trusted_imagination.sim.tasks import Action
from trusted_imagination.training.plans import Lesson
from trusted_imagination.training.skills import OPEN
from trusted_imagination.training.steering import STRIDE, Hand, turn

if TYPE_CHECKING:
    from trusted_imagination.sim.scene import Scene

TURN_GAIN, TURN_LIMIT = 1.5, 0.8  # action per radian, and at most


class Advice(NamedTuple):
    action: Action
    remaining: float  # metres of travel left, with turning and gripping counted as travel
    lost: bool  # something has toppled or left the table


def advise(scene: "Scene", lesson: Lesson) -> Advice:
    """Follow the first skill that is not done. Each later one starts where the last one ends."""
    present = hand = Hand(*scene.hand)
    stages = []
    for skill in lesson.skills:
        if stage := skill(scene, hand):
            stages.append(stage)
            hand = stage.end
    if not stages:
        return Advice(np.array([0, 0, 0.2, 0, 0, 0, OPEN]), 0.0, False)  # drift up and away

    now = stages[0]
    spin = TURN_GAIN * turn(present.axes, now.axes)
    spin /= max(1, np.abs(spin).max() / TURN_LIMIT)
    action = np.concatenate([(now.heading / STRIDE).clip(-1, 1), spin, [now.gripper]])
    return Advice(action, float(sum(s.way for s in stages)), any(s.lost for s in stages))
