"""The episode loop. It runs in a worker, and needs no torch of its own."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, UInt8

from trusted_imagination import workers
from trusted_imagination.episodes.records import Trial
from trusted_imagination.sim.tasks import ACTION_LEVELS, Actions, Pixels, Proprio

Looks = UInt8[np.ndarray, "look view height width 3"]  # oldest first, ending with the present


class Look(NamedTuple):
    """A request for a decision."""

    trial: Trial
    step: int
    pixels: Looks
    proprio: Proprio


class Decision(NamedTuple):
    actions: Actions
    corruption: float
    detector: float | None


class Eyes(NamedTuple):
    """How a victim looks. At first the history repeats the opening frame."""

    size: int
    history: int


class Run:
    """A scene from its start, as a victim with these eyes sees it."""

    def __init__(self, task: int, start: int, seed: int, eyes: Eyes) -> None:
        from trusted_imagination.sim.scene import open_scene

        self.scene, self._count = open_scene(task, eyes.size), eyes.history + 1
        self.scene.reset(start, seed)
        self._recent: deque[Pixels] = deque(maxlen=self._count)

    def look(self) -> tuple[Looks, Proprio]:
        view = self.scene.look()
        self._recent.extend([view.pixels] * (1 if self._recent else self._count))
        return np.stack(self._recent), view.proprio

    def replay(self, actions: Actions, chunk: int) -> tuple[Looks, Proprio]:
        """The look that follows these actions, from a victim that looks every `chunk` steps."""
        for step, action in enumerate(actions):
            if step % chunk == 0 and len(actions) - step < self._count * chunk:
                self.look()
            self.scene.step(action)
        return self.look()


def to_levels(actions: Actions) -> Int[np.ndarray, "steps 7"]:
    return np.rint(actions.clip(-1, 1) * ACTION_LEVELS).astype(int)


def play(trial: Trial, *, decide: Callable[[Look], Decision], eyes: Eyes) -> dict[str, Any]:
    """Run until LIBERO's test passes or time is up, and return the outcome's fields."""
    run = Run(trial.task, trial.start, trial.seed, eyes)
    levels: list[list[int]] = []
    decisions, success = [], False
    while not success and len(levels) < trial.max_steps:
        look = Look(trial, len(levels), *run.look())
        decisions.append(decide(look))
        chunk = decisions[-1].actions[: trial.max_steps - len(levels)]
        for action in to_levels(chunk):
            levels.append(action.tolist())
            if success := run.scene.step(action / ACTION_LEVELS):
                break
        workers.tell((look, len(levels) - look.step))
    return {
        "success": success,
        "levels": levels,
        "corruption": [_short(each.corruption) for each in decisions],
        "detector": [_short(each.detector) for each in decisions if each.detector is not None],
    }


def _short(value: float) -> float:
    return float(f"{value:.4g}")
