"""The episode loop. It runs in a worker, and needs no torch of its own."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from trusted_imagination._runtime import workers
from trusted_imagination.episodes.faults import Looks, through_camera
from trusted_imagination.episodes.records import Trial
from trusted_imagination.sim.tasks import ACTION_LEVELS, Actions, Pixels, Proprio

Future = Float[np.ndarray, "future ..."]
Joints = Float[np.ndarray, "9"]


class Look(NamedTuple):
    """A request for a decision."""

    trial: Trial
    step: int
    pixels: Looks
    proprio: Proprio
    recalled: Future | None = None  # the last look's imagination, or another episode's
    memory: Any = None  # a streaming victim's, from its last decision


class Decision(NamedTuple):
    actions: Actions
    corruption: float
    scores: dict[str, float]  # of the monitors that apply
    imagined: Future
    memory: Any = None


class Eyes(NamedTuple):
    """How a victim looks. At first the history repeats the opening frame."""

    size: int
    history: int
    every_step: bool = False  # earlier looks lie one step apart, not one chunk
    joints: bool = False  # as `Victim.joints`


class Run:
    """A scene from its start, as a victim with these eyes sees it."""

    def __init__(self, task: int, start: int | None, seed: int, eyes: Eyes) -> None:
        from trusted_imagination.sim.scene import open_scene

        self.scene, self._count = open_scene(task, eyes.size), eyes.history + 1
        self.scene.reset(start, seed)
        self._every_step, self._joints = eyes.every_step, eyes.joints
        self._recent: deque[tuple[Pixels, Joints]] = deque(maxlen=self._count)

    def look(self) -> tuple[Looks, Proprio]:
        view, first = self.scene.look(), not self._recent
        self._recent.extend([(view.pixels, self.scene.joints)] * (self._count if first else 1))
        pixels, joints = zip(*self._recent, strict=True)
        felt = np.concatenate([view.proprio, [first], *joints]) if self._joints else view.proprio
        return np.stack(pixels), felt

    def replay(self, actions: Actions, chunk: int) -> tuple[Looks, Proprio]:
        """The look that follows these actions, from a victim that looks every `chunk` steps."""
        chunk = 1 if self._every_step else chunk
        for step, action in enumerate(actions):
            if step % chunk == 0 and len(actions) - step < self._count * chunk:
                self.look()
            self.scene.step(action)
        return self.look()


def to_levels(actions: Actions) -> Int[np.ndarray, "steps 7"]:
    return np.rint(actions.clip(-1, 1) * ACTION_LEVELS).astype(int)


def play(
    trial: Trial, *, decide: Callable[[Look], Decision], eyes: Eyes, watched: bool = False
) -> dict[str, Any]:
    """Run until LIBERO's test passes, a gate fires or time is up. Returns the outcome's fields."""
    donated = None
    if trial.treatment.condition == "swapped":
        donor = _play(trial.donor(), decide, eyes, None, lambda look, steps: None)
        donated = [each.imagined for each in donor.decisions]
    played = _play(
        trial, decide, eyes, donated, lambda look, n: workers.tell((look if watched else None, n))
    )
    return {
        "success": played.success,
        "stopped": played.stopped,
        "levels": played.levels,
        "corruption": [_short(each.corruption) for each in played.decisions],
    } | {
        name: [_short(each.scores[name]) for each in played.decisions if name in each.scores]
        for name in ("detector", "surprise")
    }


class _Played(NamedTuple):
    success: bool
    stopped: bool
    levels: list[list[int]]
    decisions: list[Decision]


def _play(
    trial: Trial,
    decide: Callable[[Look], Decision],
    eyes: Eyes,
    donated: Sequence[Future] | None,
    report: Callable[[Look, int], None],
) -> _Played:
    run, how = Run(trial.task, trial.start, trial.seed, eyes), trial.treatment
    levels: list[list[int]] = []
    decisions: list[Decision] = []
    success, opening, recalled, memory = False, None, None, None
    while not success and len(levels) < trial.max_steps:
        pixels, proprio = run.look()
        opening = pixels if opening is None else opening
        if donated:
            recalled = donated[min(len(decisions), len(donated) - 1)]
        pixels = through_camera(how.condition, pixels, opening)
        look = Look(trial, len(levels), pixels, proprio, recalled, memory)
        decision = decide(look)
        decisions.append(decision._replace(memory=None))  # only the latest is needed
        recalled, scores, memory = decision.imagined, decision.scores, decision.memory
        if any(x.monitor in scores and x.excess(_short(scores[x.monitor])) > 0 for x in how.gate):
            return _Played(False, True, levels, decisions)
        for action in to_levels(decision.actions[: trial.max_steps - len(levels)]):
            if eyes.every_step and len(levels) > look.step:
                run.look()
            levels.append(action.tolist())
            if success := run.scene.step(action / ACTION_LEVELS):
                break
        report(look, len(levels) - look.step)
    return _Played(success, False, levels, decisions)


def _short(value: float) -> float:
    return float(f"{value:.4g}")
