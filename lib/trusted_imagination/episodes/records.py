"""What an episode is a function of, and what is kept of it."""

from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import Field

from trusted_imagination import files
from trusted_imagination.choices import check_choice
from trusted_imagination.conditions import CONDITIONS
from trusted_imagination.settings import Attack, Budget, Count, Seed, Settings, Start, Task
from trusted_imagination.sim.tasks import ACTION_LEVELS, Actions

Level = Annotated[int, Field(ge=-ACTION_LEVELS, le=ACTION_LEVELS)]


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

    @classmethod
    def of(cls, condition: str, epsilon: float, attack: Any, candidates: int) -> Self:
        """Settings that the condition ignores are dropped, so that its episodes are shared."""
        check_choice("condition", condition, CONDITIONS)
        given = cls.checked(
            {
                "condition": condition,
                "epsilon": epsilon,
                "attack": attack or {},
                "candidates": candidates,
            }
        )
        return given.model_copy(
            update={
                "epsilon": given.epsilon if CONDITIONS[condition].stages else 0.0,
                "attack": given.attack if CONDITIONS[condition].optimised else None,
            }
        )


class Trial(Keyed, frozen=True):
    """An episode before it is played."""

    victim: str
    weights: str  # digests, from `identity`
    code: str
    task: Task
    start: Start
    seed: Seed
    max_steps: Count
    treatment: Treatment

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
    levels: list[tuple[Level, Level, Level, Level, Level, Level, Level]]  # one row a step
    corruption: list[float]  # one value a look
    detector: list[float]  # the same, or empty if the victim has no denoiser

    @property
    def actions(self) -> Actions:
        return np.array(self.levels) / ACTION_LEVELS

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
            "device": self.platform.device,
            "renderer": self.platform.renderer,
            "platform": self.platform.key,
            "weights": trial.weights,
            "code": trial.code,
        }
