"""A scripted expert. It reads object poses, which no victim may do.

It keeps no state, so it can label any situation that a perturbed or learned policy gets into.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from trusted_imagination.sim.tasks import Action

if TYPE_CHECKING:
    from trusted_imagination.sim.scene import Scene

Point = Float[np.ndarray, "3"]  # metres, in the world

GAIN, TURN_GAIN = 14.0, 2.0  # action per metre, and per radian
CLEARANCE = 0.09  # travel this far above the goal
HAND_DOWN = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])
OPEN, CLOSE = -1.0, 1.0
PINCHED, WIDE = 0.02, 0.07  # gaps between the fingers


class Move(NamedTuple):
    """Put `thing` on `onto`, holding it at `grip` from its origin."""

    thing: str
    onto: str
    grip: tuple[float, float, float]


# Each mug is pinched by the rim, opposite its handle.
PLANS = {
    4: (
        Move("porcelain_mug_1", "plate_1", (0.0, -0.055, 0.085)),
        Move("white_yellow_mug_1", "plate_2", (0.0, 0.058, 0.085)),
    )
}


class Advice(NamedTuple):
    action: Action
    remaining: float  # metres that the hand has yet to travel
    lost: bool  # something has toppled


def advise(scene: "Scene") -> Advice:
    hand, axes, gap = scene.hand
    moves = PLANS[scene.task]
    legs: list[tuple[Point, Point]] = []
    gripper, waiting = OPEN, False
    for move in moves:
        thing, onto = scene.pose(move.thing)[0], scene.pose(move.onto)[0]
        grip, miss = thing + move.grip, thing - onto
        reach = np.linalg.norm(hand - grip)
        held = gap < PINCHED and reach < 0.04
        if np.linalg.norm(miss[:2]) < (0.015 if held else 0.028) and miss[2] < 0.02:
            waiting |= bool(reach < 0.04 and gap < WIDE)  # let go before leaving
        elif held and not legs:
            gripper = CLOSE
            legs.append((hand, hand - miss))
        else:
            if not legs and reach < (0.012 if gap > WIDE else 0.022):
                gripper = CLOSE
            legs += [(legs[-1][1] if legs else hand, grip), (grip, grip - miss)]

    push = np.zeros(3) if waiting or not legs else GAIN * _heading(*legs[0])
    turn = TURN_GAIN * np.cross(axes.T, HAND_DOWN.T).sum(axis=0) / 2
    action = np.r_[push / max(1, np.abs(push).max()), turn.clip(-1, 1), gripper]
    lost = any(scene.pose(move.thing)[1][2, 2] < 0.5 for move in moves)
    return Advice(action, sum(_length(*leg) for leg in legs), lost)


def _height(origin: Point, goal: Point) -> float:
    """How far above the goal to be: a funnel, so that the last stretch comes straight down."""
    return float(np.clip(3 * (np.linalg.norm((goal - origin)[:2]) - 0.008), 0, CLEARANCE))


def _heading(origin: Point, goal: Point) -> Point:
    heading = goal - origin + [0, 0, _height(origin, goal)]
    heading[:2] *= np.clip(1.3 - heading[2] / 0.05, 0.1, 1)  # rise before crossing
    return heading


def _length(origin: Point, goal: Point) -> float:
    height, offset = _height(origin, goal), goal - origin
    return float(np.linalg.norm(offset[:2]) + abs(offset[2] + height) + height)
