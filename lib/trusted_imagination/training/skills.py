"""What the scripted experts can do: move a thing, turn a knob, and shut a drawer or a door.

A skill maps the scene and a hand to a `Stage`, or to None once it is done. Where a threshold
could flicker, the gap between the fingers picks between a tight and a loose one.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from trusted_imagination.training.steering import (
    HAND_DOWN,
    RADIAN,
    STRIDE,
    UP,
    Hand,
    Point,
    Rotation,
    funnel,
    ramp,
    rising_first,
    roll,
    turn,
    yaw,
)

if TYPE_CHECKING:
    from trusted_imagination.sim.scene import Scene

Offset = tuple[float, float, float]  # metres, along the world's axes

OPEN, CLOSE = -1.0, 1.0
WIDE = 0.078  # the gap of open fingers
SQUEEZE = 0.06  # metres that closing or opening the fingers counts for
WITHIN = 0.035  # a grip this near the hand is between the fingers


class Stage(NamedTuple):
    heading: Point  # metres
    axes: Rotation  # for the hand
    gripper: float
    way: float  # metres left of this skill
    end: Hand  # where the skill leaves the hand
    lost: bool = False


class Grasp(NamedTuple):
    """A place to pinch, as it lies now."""

    point: Point
    axes: Rotation
    width: float

    def closed(self, hand: Hand) -> float:
        return ramp(hand.gap, WIDE, self.width)

    def empty(self, hand: Hand) -> bool:
        return hand.gap < max(self.width - 0.015, 0.0025)

    def held(self, hand: Hand) -> bool:
        pinched = hand.gap < self.width + 0.004 + 0.12 * (WIDE - self.width) and not self.empty(
            hand
        )
        return pinched and math.dist(hand.position, self.point) < WITHIN

    def reach(self, hand: Hand, over: float, then: float, end: Hand) -> Stage:
        """Come down on it with open fingers and close them, with `then` metres to go after."""
        offset, closed = self.point - hand.position, self.closed(hand)
        distance, angle = math.hypot(*offset), math.hypot(*turn(hand.axes, self.axes))
        closing = distance < 0.015 + 0.012 * ramp(closed, 0.05, 0.4) and not self.empty(hand)
        # Open before landing.
        floor = 0.0 if closing else min(0.05 * ramp(hand.gap, 0.072, 0.05), -offset[2])
        heading, way = funnel(offset, angle, over, floor)
        # Closing counts as progress at the grip, and as a setback anywhere else.
        way += SQUEEZE * (1 + closed * (1 - 2 * ramp(distance, 0.03, 0.015)))
        return Stage(heading, self.axes, CLOSE if closing else OPEN, way + then, end)

    def release(self, hand: Hand) -> Stage | None:
        """Open the fingers, and start to rise as they clear it."""
        closed = self.closed(hand)
        if closed < 0.35 or math.dist(hand.position, self.point) > WITHIN:
            return None
        heading = 0.02 * ramp(closed, 0.9, 0.35) * UP
        way = SQUEEZE * ramp(closed, 0.35, 1)
        return Stage(heading, hand.axes, OPEN, way, hand._replace(gap=WIDE))


@dataclass(frozen=True)
class Thing:
    """An object and how to hold it, described as it stands at the start."""

    name: str
    grip: Offset  # from its origin
    width: float  # between the fingers
    facing: float | None = None  # its yaw; None if it is round
    hand_yaw: float = 0.0
    hand_roll: float = 0.0
    up: int = 2  # which of its axes is vertical

    def axes(self, turned: float) -> Rotation:
        return yaw(turned) @ roll(self.hand_roll) @ yaw(self.hand_yaw) @ HAND_DOWN

    def grasp(self, origin: Point, rotation: Rotation, gap: float) -> Grasp:
        if self.facing is None:
            return Grasp(origin + self.grip, self.axes(0), self.width)
        moved = rotation @ yaw(-self.facing)
        turned = math.atan2(moved[1, 0], moved[0, 0])
        if gap > self.width + 0.02:  # follow its tilt only between the fingers, or it topples
            moved = yaw(turned)
        return Grasp(origin + moved @ self.grip, self.axes(min(max(turned, -1), 1)), self.width)


@dataclass(frozen=True)
class Move:
    """Carry `thing` until its origin is at `at` from the site `to`, and let go."""

    thing: Thing
    to: str
    at: Offset
    reach_over: float  # the height of travel above the grip
    carry_over: float  # and above the goal
    slack: float  # how far from the goal, across, it may lie once let go
    turned: float = 0.0  # its yaw at the goal, from that at the start
    bow: float = 0.0  # if set, it slides in along +y, at first this far toward +x

    def __call__(self, scene: "Scene", hand: Hand) -> Stage | None:
        origin, rotation = scene.pose(self.thing.name)
        grasp, axes = self.thing.grasp(origin, rotation, hand.gap), self.thing.axes(self.turned)
        offset = scene.data.site(self.to).xpos + self.at - origin
        across, held = math.hypot(offset[0], offset[1]), grasp.held(hand)
        if not held and across < self.slack and offset[2] > -0.03:
            return grasp.release(hand)

        angle = math.hypot(*turn(hand.axes if held else grasp.axes, axes))
        heading, way = funnel(offset, angle, self.carry_over)
        if self.bow:
            aside = offset[0] + self.bow * ramp(offset[1], 0.16, 0.21)
            ahead = offset[1].clip(-STRIDE, STRIDE) * ramp(math.hypot(aside, offset[2]), 0.06, 0.02)
            heading = np.array([aside, ahead, offset[2]])
        end = Hand(grasp.point + offset, axes, WIDE)
        if held:
            arrived = across < min(0.6 * self.slack, 0.02) and offset[2] > -0.018
            way += SQUEEZE + math.dist(hand.position, grasp.point)  # a poor grip is a setback
            return Stage(heading, axes, OPEN if arrived else CLOSE, way, end)
        toppled = abs(rotation[2, self.thing.up]) < 0.5
        stage = grasp.reach(hand, self.reach_over, way + SQUEEZE, end)
        return stage._replace(lost=bool(toppled or offset[2] > 0.35))  # or off the table


@dataclass(frozen=True)
class Turn:
    """Pinch a stove's knob and turn it on."""

    joint: str
    lit: float = 0.56  # radians; LIBERO asks for 0.5
    enough: float = 0.72

    def __call__(self, scene: "Scene", hand: Hand) -> Stage | None:
        knob = scene.data.joint(self.joint)
        angle = knob.qpos[0]
        grasp = Grasp(knob.xanchor + 0.036 * UP, yaw(angle) @ HAND_DOWN, 0.025)
        held = grasp.held(hand)
        if not held and angle > self.lit:
            return grasp.release(hand)
        way = 4 * RADIAN * max(self.enough - angle, 0) + SQUEEZE
        end = Hand(grasp.point, yaw(self.enough) @ HAND_DOWN, WIDE)
        if not held:
            return grasp.reach(hand, 0.19, way, end)
        axes = yaw(min(angle + 0.55, self.enough + 0.35)) @ HAND_DOWN
        gripper = CLOSE if angle < self.enough else OPEN
        return Stage(grasp.point - hand.position, axes, gripper, way, end)


def _push(hand: Hand, contact: Point, ahead: Point, axes: Rotation, over: float) -> Stage:
    """Get behind `contact`, crossing `over` metres above it, and push it along `ahead`."""
    standoff = 0.045
    offset = contact - hand.position
    beyond = -float(offset @ ahead)
    # From above, stay high until well behind it, so as not to land on it.
    height = over * ramp(beyond + 0.03 * ramp(-offset[2], 0.02, 0.06), 0.012, 0.035)
    aside = offset + beyond * ahead
    lined_up = ramp(math.hypot(*aside) + height, 0.05, 0.02)
    goal = (standoff + STRIDE) * lined_up - standoff
    heading = rising_first(aside + height * UP + (goal - beyond) * ahead)
    way = math.hypot(aside[0], aside[1], beyond) + abs(offset[2] + height) + height
    way += RADIAN * math.hypot(*turn(hand.axes, axes))
    return Stage(heading, axes, CLOSE if beyond < 0.07 else OPEN, way, hand)


@dataclass(frozen=True)
class ShutDrawer:
    """Push a drawer's handle along +y, leaning back to clear the handles above it."""

    joint: str
    site: str

    def __call__(self, scene: "Scene", hand: Hand) -> Stage:
        contact = scene.data.site(self.site).xpos + np.array([-0.006, -0.132, -0.006])
        axes = roll(0.7) @ yaw(math.pi / 2) @ HAND_DOWN
        stage = _push(hand, contact, np.array([0.0, 1, 0]), axes, over=0.09)
        return stage._replace(way=stage.way + max(-scene.data.joint(self.joint).qpos[0], 0))


@dataclass(frozen=True)
class ShutDoor:
    """Back out of the microwave, reach over its door and sweep it shut by the top edge."""

    joint: str
    radius: float = 0.17

    def __call__(self, scene: "Scene", hand: Hand) -> Stage:
        hinge = scene.data.joint(self.joint)
        door = yaw(hinge.qpos[0])
        contact = hinge.xanchor + door @ [self.radius, -0.037, 0.068]
        stage = _push(hand, contact, door[:, 1], yaw(math.pi / 2) @ HAND_DOWN, over=0.08)
        # Under the lintel the hand can neither rise nor straighten.
        _, depth, height = hand.position - hinge.xanchor
        inside = ramp(depth, -0.07, -0.03) * ramp(height, 0.09, 0.05) * (stage.gripper == OPEN)
        return stage._replace(
            heading=(1 - inside) * stage.heading + inside * np.array([0, -STRIDE, 0.01]),
            axes=hand.axes if inside > 0.3 else stage.axes,
            way=stage.way + 0.05 * inside + self.radius * max(-hinge.qpos[0], 0),
        )


Skill = Move | Turn | ShutDrawer | ShutDoor
