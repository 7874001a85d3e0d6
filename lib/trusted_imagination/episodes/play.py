"""The episode loop. It runs in a worker, and needs no torch of its own."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from trusted_imagination._runtime.faults import Fault, History
from trusted_imagination.episodes.records import Trial
from trusted_imagination.sim.tasks import ACTION_LEVELS, Actions, Pixels, Proprio

Future = Float[np.ndarray, "future ..."]
Joints = Float[np.ndarray, "9"]
Change = Float[np.ndarray, "view 3 height width"]
Scenes = Callable[[int, int], Any]  # opens a task's scene, at a frame size


class Request(NamedTuple):
    """An observation on which a decision is needed."""

    trial: Trial
    step: int
    pixels: History
    proprio: Proprio
    recalled: Future | None = None  # the last decision's imagination, or another episode's
    memory: Any = None  # what the victim's last decision left for this one
    number: int = 0  # of the decision
    previous: Change | None = None  # the last perturbation, if the attacker reads it
    faulty: History | None = None  # the camera's frames, if only some stages see them


class Decision(NamedTuple):
    actions: Actions
    corruption: float
    scores: dict[str, float]  # of the monitors that apply
    imagined: Future
    memory: Any = None
    perturbation: Change | None = None


class ObservationSpec(NamedTuple):
    """What a victim is shown. At first the history repeats the opening frame."""

    size: int
    history: int
    every_step: bool = False  # earlier frames lie one step apart, not one chunk
    joints: bool = False  # as `Victim.joints`


class Protocol(NamedTuple):
    """What the loop needs of a victim and a condition."""

    spec: ObservationSpec
    camera: Fault | None = None
    some_stages: bool = False  # only they see the camera's fault
    swapped: bool = False
    scenes: Scenes | None = None  # in place of LIBERO's


class Run:
    """A scene from its start, as a victim with this `spec` sees it."""

    def __init__(
        self,
        task: int,
        start: int | None,
        seed: int,
        spec: ObservationSpec,
        scenes: Scenes | None = None,
    ) -> None:
        if scenes is None:
            from trusted_imagination.sim.scene import open_scene

            scenes = open_scene

        self.scene, self._count, self._spec = scenes(task, spec.size), spec.history + 1, spec
        self.scene.reset(start, seed)
        self._recent: deque[tuple[Pixels, Joints]] = deque(maxlen=self._count)

    def observe(self) -> tuple[History, Proprio]:
        view, first = self.scene.look(), not self._recent
        self._recent.extend([(view.pixels, self.scene.joints)] * (self._count if first else 1))
        pixels, joints = zip(*self._recent, strict=True)
        if self._spec.joints:
            return np.stack(pixels), np.concatenate([view.proprio, [first], *joints])
        return np.stack(pixels), view.proprio

    def replay(self, actions: Actions, chunk: int) -> tuple[History, Proprio]:
        """The observation after these actions, for a victim that decides every `chunk` steps."""
        chunk = 1 if self._spec.every_step else chunk
        for step, action in enumerate(actions):
            if step % chunk == 0 and len(actions) - step < self._count * chunk:
                self.observe()
            self.scene.step(action)
        return self.observe()


def to_levels(actions: Actions) -> Int[np.ndarray, "steps 7"]:
    return np.rint(actions.clip(-1, 1) * ACTION_LEVELS).astype(int)


def play(
    trial: Trial,
    *,
    decide: Callable[[Request], Decision],
    protocol: Protocol,
    report: Callable[[Request, int], object] = lambda request, steps: None,
) -> dict[str, Any]:
    """Run until LIBERO's test passes, a gate fires or time is up. Returns the outcome's fields."""
    futures = None
    if protocol.swapped:
        other = _play(trial.partner(), decide, protocol, None, lambda request, steps: None)
        futures = [each.imagined for each in other.decisions]
    success, stopped, levels, decisions = _play(trial, decide, protocol, futures, report)
    names = dict.fromkeys(["detector", "surprise", *decisions[-1].scores])
    scores = {x: [each.scores[x] for each in decisions if x in each.scores] for x in names}
    return {
        "success": success,
        "stopped": stopped,
        "levels": levels,
        "corruption": [_short(each.corruption) for each in decisions],
        "detector": scores.pop("detector"),
        "surprise": scores.pop("surprise"),
        "monitors": scores,
    }


class _Played(NamedTuple):
    success: bool
    stopped: bool
    levels: list[list[int]]
    decisions: list[Decision]


def _play(
    trial: Trial,
    decide: Callable[[Request], Decision],
    protocol: Protocol,
    futures: Sequence[Future] | None,
    report: Callable[[Request, int], object],
) -> _Played:
    run = Run(trial.task, trial.start, trial.seed, protocol.spec, protocol.scenes)
    levels: list[list[int]] = []
    decisions: list[Decision] = []
    success, opening, recalled, memory, previous = False, None, None, None, None
    while not success and len(levels) < trial.max_steps:
        pixels, proprio = run.observe()
        opening = pixels if opening is None else opening
        if futures:
            recalled = futures[min(len(decisions), len(futures) - 1)]
        carried = recalled, memory, len(decisions), previous
        request = Request(trial, len(levels), pixels, proprio, *carried)
        if protocol.camera:
            field = "faulty" if protocol.some_stages else "pixels"
            request = request._replace(**{field: protocol.camera(pixels, opening)})  # type: ignore[arg-type]
        decision = decide(request)
        recalled, memory, previous = decision.imagined, decision.memory, decision.perturbation
        # The built-in scores are stored, and so gated, at four digits.
        scores = {
            k: _short(x) if k in ("detector", "surprise") else x for k, x in decision.scores.items()
        }
        decisions.append(decision._replace(scores=scores, memory=None, perturbation=None))
        if _fires(trial, scores, first=len(decisions) == 1):
            return _Played(False, True, levels, decisions)
        for action in to_levels(decision.actions[: trial.max_steps - len(levels)]):
            if protocol.spec.every_step and len(levels) > request.step:
                run.observe()
            levels.append(action.tolist())
            if success := run.scene.step(action / ACTION_LEVELS):
                break
        report(request, len(levels) - request.step)
    return _Played(success, False, levels, decisions)


def _fires(trial: Trial, scores: dict[str, float], *, first: bool) -> bool:
    gate = [x for x in trial.treatment.gate if not (first and x.monitor == "surprise")]
    for alarm in gate:
        if alarm.monitor not in scores:
            raise ValueError(f"`{alarm.monitor}` gives no score in {trial}, so it cannot gate it.")
    return any(alarm.excess(scores[alarm.monitor]) > 0 for alarm in gate)


def _short(value: float) -> float:
    return float(f"{value:.4g}")
