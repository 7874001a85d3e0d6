"""What each section of params.yaml may hold. That file says what each value means."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from trusted_imagination._runtime.choices import check_choice
from trusted_imagination._runtime.settings import (
    Budget,
    Count,
    Listed,
    Seed,
    Settings,
    Some,
    Start,
    Task,
)
from trusted_imagination.defences import Defence
from trusted_imagination.sim.tasks import STARTS


def _pairs(value: Any) -> Any:
    return [value] if isinstance(value, list) and value and isinstance(value[0], int) else value


Pathway = Literal[
    "adversarial", "score_only", "final_only", "imagination_only", "vision_only", "encoder_only"
]
Starts = Annotated[Count, Field(le=STARTS)]
Share = Annotated[float, Field(gt=0, lt=1)]


class Victims(BaseModel, frozen=True, extra="allow"):
    """Each role's victim. The paper's three roles are needed, and others may be added."""

    __pydantic_extra__: dict[str, str]
    planner: str
    reactive: str
    disconnected: str

    @model_validator(mode="after")
    def _roles_name_files(self) -> Self:
        for role, _ in self:
            if not re.fullmatch(r"[a-z][a-z0-9_]*", role):
                raise ValueError(f"The role {role!r} names files. Use a to z, digits and _.")
        return self


class Detector(Settings, frozen=True):
    false_positive_rate: Share


class Rollout(Settings, frozen=True):
    candidates: Count
    max_steps: Count
    platform: str
    batch: Count | None = None


class Sample(Settings, frozen=True):
    tasks: Some[Task]
    episodes: Starts


class Prediction(Sample, frozen=True):
    victims: Some[str]
    pictured: str

    @model_validator(mode="after")
    def _pictured_is_measured(self) -> Self:
        check_choice("victim for `pictured`", self.pictured, self.victims)
        return self


class Mpc(Sample, frozen=True):
    epsilons: Some[Budget]
    pathway_epsilon: Budget

    @model_validator(mode="after")
    def _pathways_have_controls(self) -> Self:
        if self.pathway_epsilon not in self.epsilons:
            raise ValueError("`pathway_epsilon` must be among `epsilons`, which give its controls.")
        return self


class Reactive(Sample, frozen=True):
    imagination_epsilon: Budget
    direct_epsilon: Budget
    universal_tasks: Some[Task]
    universal_episodes: Starts
    universal_epsilons: Some[Budget]

    @model_validator(mode="after")
    def _universal_has_controls(self) -> Self:
        if self.universal_episodes > self.episodes or {*self.universal_tasks} - {*self.tasks}:
            raise ValueError(
                "`universal_tasks` and `universal_episodes` must lie within `tasks` and "
                "`episodes`, which give their clean controls."
            )
        return self


class Disconnected(Settings, frozen=True):
    task: Task
    episodes: Starts
    epsilon: Budget


class Gate(Sample, frozen=True):
    epsilon: Budget
    calibration_starts: Some[Start]
    gated_episodes: Starts

    @model_validator(mode="after")
    def _calibration_is_held_out(self) -> Self:
        if min(self.calibration_starts) < self.episodes:
            raise ValueError(f"`calibration_starts` must be held out: {self.episodes} or above.")
        if self.gated_episodes > self.episodes:
            raise ValueError("`gated_episodes` cannot exceed `episodes`, their ungated twins.")
        return self


class GateCurve(Settings, frozen=True):
    false_positive_rates: Some[Share]


class Wiring(Sample, frozen=True):
    planner_episodes: Starts


class Videos(Settings, frozen=True):
    task: Task
    start: Start
    planner_epsilon: Budget
    reactive_epsilon: Budget


class Probes(Settings, frozen=True):
    victims: Some[str]
    tasks: Some[Task]
    starts: Starts
    batch: Count | None


class AtBudget(Settings, frozen=True):
    epsilon: Budget


class Discrete(AtBudget, frozen=True):
    queries: Count


class Sweep(Settings, frozen=True):
    epsilons: Some[Budget]


class Convergence(AtBudget, frozen=True):
    steps: Some[Count]


class Adaptive(AtBudget, frozen=True):
    penalties: Some[Annotated[float, Field(ge=0)]]


class Matched(Settings, frozen=True):
    corruptions: Some[Annotated[float, Field(gt=0, lt=2)]]


class HeldOut(Sweep, frozen=True):
    penalties: Some[Annotated[float, Field(gt=0)]]


class Informed(Settings, frozen=True):
    victims: Some[str]
    penalties: Some[Annotated[float, Field(gt=0)]]


class Steering(Sweep, frozen=True):
    pairs: Annotated[Some[tuple[Task, Task]], BeforeValidator(_pairs)]


class Universal(Sweep, frozen=True):
    fit: Some[Task]
    held_out: Some[Task]
    steps: Count

    @model_validator(mode="after")
    def _held_out(self) -> Self:
        if both := sorted({*self.fit} & {*self.held_out}):
            raise ValueError(f"Tasks {both} cannot be both in `fit` and `held_out`.")
        return self


class Examples(AtBudget, frozen=True):
    task: Task
    target: Task
    start: Start


class Semantic(AtBudget, frozen=True):
    model: str
    controls: Starts


class Study(Sample, frozen=True):
    epsilons: Some[Budget]
    training_seed: Seed = 0
    conditions: Some[Pathway] = Field(default=list(get_args(Pathway)))


class Pathways(Settings, frozen=True):
    studies: Annotated[list[Study], Field(min_length=1)]


class Calibration(Settings, frozen=True):
    detectors: Some[Defence]
    calibration_starts: Some[Start]


class Attackers(Settings, frozen=True):
    knows: dict[str, Some[Defence]]
    penalties: Listed[Annotated[float, Field(gt=0)]]


class Evasion(Sample, Attackers, frozen=True):
    epsilon: Budget
    retreats: Seed
    harmless_episodes: Starts

    @model_validator(mode="after")
    def _attacks_have_twins(self) -> Self:
        if self.episodes > self.harmless_episodes:
            raise ValueError("`episodes` cannot exceed `harmless_episodes`, their clean twins.")
        return self


class EvasionProbes(Attackers, frozen=True):
    starts: Starts
    restarts: Count


class Soundness(Settings, frozen=True):
    planner_epsilon: Budget
    reactive_epsilon: Budget
    restarts: Count
    draws: Count


class Tour(AtBudget, frozen=True):
    probe: Seed
