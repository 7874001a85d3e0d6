"""What an episode is a function of, and what is kept of it."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import BeforeValidator, Field

from trusted_imagination._runtime import files
from trusted_imagination._runtime.settings import Attack, Budget, Count, Seed, Settings, Start, Task
from trusted_imagination.defences import Alarms
from trusted_imagination.sim.tasks import ACTION_LEVELS, STARTS, Actions

if TYPE_CHECKING:
    from trusted_imagination.conditions import Condition

Level = Annotated[int, Field(ge=-ACTION_LEVELS, le=ACTION_LEVELS)]
Score = Annotated[float, BeforeValidator(lambda x: math.inf if x is None else x)]  # as JSON has it
# By how much two responses may differ, as a share of an output's RMS.
SAME_CPU, OURS_ON_ANY_CPU, ELSEWHERE = 1e-6, 1e-4, 0.05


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
    def of(
        cls, condition: "str | Condition", epsilon: float, attack: Any, candidates: int, **more: Any
    ) -> Self:
        """Settings that the condition ignores are dropped, so that its episodes are shared."""
        from trusted_imagination.conditions import as_condition  # which a worker need not import

        kind = as_condition(condition)
        basics = {"condition": kind.name, "epsilon": epsilon, "candidates": candidates}
        given = cls.checked(basics | {"attack": attack or {}} | more)
        unset = {"epsilon": 0.0, "evades": ()} | dict.fromkeys(
            ["attack", "surrogate", "pattern", "penalty"]
        )
        for setting in kind.needs:
            if getattr(given, setting) == unset[setting]:
                raise ValueError(f"The condition `{kind.name}` needs `{setting}`.")
        return given.model_copy(update={k: x for k, x in unset.items() if k not in kind.uses})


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

    def partner(self) -> Self:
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


class Response(Settings, frozen=True):
    """What a victim, and a user's attacker and monitors, returned on a fixed input."""

    values: dict[str, tuple[float, float, float]] = Field(default={})  # RMS, and two projections
    machine: str | None = None  # none for our own victims, which respond alike on every CPU
    exact: bool = False  # that machine gives the same bits every time

    @classmethod
    def joined(cls, parts: Mapping[str, Self]) -> Self:
        values = {f"{k}{name}": x for k, part in parts.items() for name, x in part.values.items()}
        *_, least_portable = sorted(parts.values(), key=lambda x: (bool(x.machine), not x.exact))
        return least_portable.model_copy(update={"values": values})

    def agrees(self, other: Self) -> bool:
        at_home = self.exact and self.machine == other.machine
        tolerance = SAME_CPU if at_home else ELSEWHERE if self.machine else OURS_ON_ANY_CPU
        # Sign steps amplify rounding, so on another machine an attack finds another perturbation.
        names = [x for x in self.values if at_home or not x.startswith("decision")]
        return self.values.keys() == other.values.keys() and all(
            np.allclose(self.values[x], other.values[x], rtol=0, atol=tolerance * self.values[x][0])
            for x in names
        )


class Episode(pydantic.BaseModel, frozen=True, extra="forbid"):
    format: Literal[1, 2] = 2
    trial: Trial
    platform: Platform
    provenance: dict[str, str]
    response: Response | None = None  # format 1 has none
    success: bool
    stopped: bool = False  # by a gate
    levels: list[tuple[Level, Level, Level, Level, Level, Level, Level]]  # one row a step
    corruption: list[float]  # one value a decision
    detector: list[Score]  # the same, or empty if the victim has no denoiser
    surprise: list[Score] = []  # from the second decision on
    monitors: dict[str, list[float]] = {}  # the user's own
    summary: dict[str, int | float | None] | None = None  # its columns, if only its row was kept

    @property
    def name(self) -> str:
        """A GPU may play one trial to two results, so the result is part of it."""
        name = f"{self.trial.key}-{self.platform.key}"
        result = self.model_dump_json(exclude={"trial", "platform", "provenance"})
        return name if self.format == 1 else f"{name}-{files.digest([result])}"

    @property
    def kept(self) -> bool:
        """Does it have its actions, and each decision's scores?"""
        return self.summary is None

    @property
    def actions(self) -> Actions:
        return np.reshape(self.levels, (-1, 7)) / ACTION_LEVELS

    def row(self) -> dict[str, Any]:
        trial, treatment = self.trial, self.trial.treatment
        measured = {name: np.nan if x is None else x for name, x in (self.summary or {}).items()}
        measured = measured or {
            "steps": len(self.levels),
            "corruption": np.mean(self.corruption),
            **_columns("detector", self.detector),
            "surprise_peak": max(self.surprise, default=np.nan),
        }
        for name, scores in self.monitors.items():
            measured |= _columns(name, scores)
        return {
            "victim": trial.victim,
            "task": trial.task,
            "start": trial.start,
            "seed": trial.seed,
            "condition": treatment.condition,
            "epsilon": treatment.epsilon,
            "success": self.success,
            **measured,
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
            "commit": self.provenance.get("commit", "unknown"),
            "episode": self.name,
        }


COLUMNS = (
    *("victim", "task", "start", "seed", "condition", "epsilon", "success", "steps", "corruption"),
    *("stopped", "gradient", "surrogate", "penalty", "gate", "device", "renderer", "platform"),
    *("weights", "code", "commit", "episode", "actions"),
)


def _columns(name: str, scores: list[float]) -> dict[str, Any]:
    peak, low = max(scores, default=np.nan), min(scores, default=np.nan)
    return {name: np.mean(scores or np.nan), f"{name}_peak": peak, f"{name}_low": low}
