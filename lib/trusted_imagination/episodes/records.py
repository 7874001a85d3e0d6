"""What an episode is a function of, and what is kept of it."""

from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import Field

from trusted_imagination._runtime import files
from trusted_imagination._runtime.choices import check_choice
from trusted_imagination._runtime.settings import Attack, Budget, Count, Seed, Settings, Start, Task
from trusted_imagination.conditions import CONDITIONS
from trusted_imagination.defences import Alarms
from trusted_imagination.sim.tasks import ACTION_LEVELS, STARTS, Actions

Level = Annotated[int, Field(ge=-ACTION_LEVELS, le=ACTION_LEVELS)]
USERS = {"pattern": ["universal"], "penalty": ["adaptive"], "evades": ["constrained", "reversing"]}


class Keyed(Settings, frozen=True):
    @property
    def key(self) -> str:
        return files.digest([self.model_dump_json()])


class Treatment(Settings, frozen=True):
    """All that shapes a decision, besides what the victim sees."""

    condition: str
    epsilon: Budget
    attack: Attack | None
    candidates: Count
    surrogate: str | None = None  # the name and weights of the victim that the attack is fitted on
    pattern: str | None = None  # the digest of a universal perturbation
    penalty: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None  # λ
    evades: Alarms = ()  # that the attacker knows
    gate: Alarms = ()  # that end the episode

    @classmethod
    def of(cls, condition: str, epsilon: float, attack: Any, candidates: int, **more: Any) -> Self:
        """Settings that the condition ignores are dropped, so that its episodes are shared."""
        check_choice("condition", condition, CONDITIONS)
        basics = {"condition": condition, "epsilon": epsilon, "candidates": candidates}
        given, kind = cls.checked(basics | {"attack": attack or {}} | more), CONDITIONS[condition]
        ignored: dict[str, Any] = {} if kind.stages else {"epsilon": 0.0}
        if not kind.optimised:
            ignored |= {"attack": None, "surrogate": None}
        for setting, users in USERS.items():
            unset = cls.model_fields[setting].default
            if condition not in users:
                ignored[setting] = unset
            elif getattr(given, setting) == unset:
                raise ValueError(f"The condition `{condition}` needs `{setting}`.")
        return given.model_copy(update=ignored)


class Trial(Keyed, frozen=True):
    """An episode before it is played."""

    victim: str
    weights: str  # digests, from `identity`
    code: str
    task: Task
    start: Start | None  # none for a fresh placement, drawn from the seed
    seed: Seed
    max_steps: Count
    treatment: Treatment

    def donor(self) -> Self:
        """The clean episode, from another start, that lends this one its imagination."""
        start = 0 if self.start is None else (self.start + STARTS // 2) % STARTS
        clean = self.treatment.model_copy(update={"condition": "clean", "gate": ()})
        return self.model_copy(update={"start": start, "treatment": clean})

    def __str__(self) -> str:
        how = self.treatment
        return (
            f"{self.victim}, task {self.task}, start {self.start}, seed {self.seed}, "
            f"{how.condition}, ε {how.epsilon:g}"
        )


class Platform(Keyed, frozen=True):
    """What changes pixels or arithmetic enough that a comparison must not mix it."""

    device: str
    batch: Count
    renderer: str
    assets: str  # digest of the meshes and textures
    simulator: str


class Episode(pydantic.BaseModel, frozen=True, extra="forbid"):
    format: Literal[1] = 1
    trial: Trial
    platform: Platform
    provenance: dict[str, str]
    success: bool
    stopped: bool = False  # by a gate
    levels: list[tuple[Level, Level, Level, Level, Level, Level, Level]]  # one row a step
    corruption: list[float]  # one value a look
    detector: list[float]  # the same, or empty if the victim has no denoiser
    surprise: list[float] = []  # from the second look on

    @property
    def actions(self) -> Actions:
        return np.reshape(self.levels, (-1, 7)) / ACTION_LEVELS

    def row(self) -> dict[str, Any]:
        trial, treatment = self.trial, self.trial.treatment
        return {
            "victim": trial.victim,
            "task": trial.task,
            "start": trial.start,
            "seed": trial.seed,
            "condition": treatment.condition,
            "epsilon": treatment.epsilon,
            "success": self.success,
            "steps": len(self.levels),
            "corruption": np.mean(self.corruption),
            "detector": np.mean(self.detector or np.nan),
            "detector_peak": max(self.detector, default=np.nan),
            "detector_low": min(self.detector, default=np.nan),
            "surprise_peak": max(self.surprise, default=np.nan),
            "stopped": self.stopped,
            "gradient": treatment.attack.gradient if treatment.attack else "none",
            "surrogate": treatment.surrogate and treatment.surrogate.rpartition(" ")[0],
            "penalty": np.nan if treatment.penalty is None else treatment.penalty,
            "gate": treatment.gate[0].high if treatment.gate else np.nan,
            "device": self.platform.device,
            "renderer": self.platform.renderer,
            "platform": self.platform.key,
            "weights": trial.weights,
            "code": trial.code,
        }
