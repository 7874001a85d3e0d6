"""The geometry that the scripted skills share: where to head, and how far is left."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Point = Float[np.ndarray, "3"]  # metres, in the world
Rotation = Float[np.ndarray, "3 3"]

UP = np.array([0.0, 0, 1])
HAND_DOWN = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])  # the fingers close along world y
STRIDE = 0.05  # metres from its goal at which the hand reaches full speed
RADIAN = 0.05  # metres that a radian of turning counts for
MOUTH = 0.007  # the radius of the bottom of the funnel above a goal


class Hand(NamedTuple):
    position: Point
    axes: Rotation
    gap: float  # metres between the fingers


def yaw(angle: float) -> Rotation:
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def roll(angle: float) -> Rotation:
    """About world x. A positive angle swings the fingertips toward +y."""
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])


def turn(axes: Rotation, goal: Rotation) -> Point:
    """The rotation vector from `axes` to `goal`. SciPy's takes longer than a whole `advise`."""
    r = goal @ axes.T
    sine = np.array([r[2, 1] - r[1, 2], r[0, 2] - r[2, 0], r[1, 0] - r[0, 1]]) / 2
    size = math.hypot(*sine)
    return sine * (math.atan2(size, (r.trace() - 1) / 2) / max(size, 1e-9))


def ramp(value: float, zero: float, one: float) -> float:
    """0 at `zero`, 1 at `one`, linear between and flat beyond."""
    return min(max((value - zero) / (one - zero), 0.0), 1.0)


def rising_first(offset: Point) -> Point:
    """`offset`, at most a stride along each axis, and far across only once high enough."""
    heading = offset.clip(-STRIDE, STRIDE)
    heading[:2] *= max(ramp(offset[2], 0.06, 0.02), ramp(math.hypot(*offset[:2]), 0.06, 0.02))
    return heading


def funnel(offset: Point, angle: float, over: float, floor: float = 0.0) -> tuple[Point, float]:
    """The heading and the way left to a goal at `offset`, with `angle` radians yet to turn.

    The path crosses `over` metres above the goal and comes down as the hand lines up, but not
    below `floor`.
    """
    across = math.hypot(offset[0], offset[1])
    miss = max(across + RADIAN * max(angle - 0.15, 0) - MOUTH, 0)
    height = min(max(miss * (2 + 50 * miss), floor), over)  # gentle near the goal, steep beyond
    way = across + abs(offset[2] + height) + height + RADIAN * angle
    return rising_first(offset + height * UP), way
