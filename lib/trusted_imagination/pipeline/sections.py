"""What params.yaml may hold, and how its values must agree. That file says what each one means."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, Field, create_model, model_validator

from trusted_imagination._runtime.choices import check_choice
from trusted_imagination._runtime.settings import (
    Attack,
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


def _bracketed(roles: Any) -> Any:
    if isinstance(roles, str):
        raise ValueError(f"Write [{roles}]. DVC makes a stage for each role only from a list.")
    return roles


Pathway = Literal[
    "adversarial", "score_only", "final_only", "imagination_only", "vision_only", "encoder_only"
]
Starts = Annotated[Count, Field(le=STARTS)]
Share = Annotated[float, Field(gt=0, lt=1)]
Penalty = Annotated[float, Field(gt=0)]
Roles = Annotated[Some[str], BeforeValidator(_bracketed)]


class Victims(BaseModel, frozen=True, extra="allow"):
    """Each role's victim. The paper's three roles are needed, and others may be added."""

    __pydantic_extra__: dict[str, str]
    planner: str
    reactive: str
    disconnected: str


class Rollout(Settings, frozen=True):
    candidates: Count
    max_steps: Count
    platform: str
    batch: Count | None = None


class Study(Settings, frozen=True):
    tasks: Some[Task]
    episodes: Starts
    epsilons: Some[Budget]
    training_seed: Seed = 0
    conditions: Some[Pathway] = Field(default=list(get_args(Pathway)))


SAMPLE = {"tasks": Some[Task], "episodes": Starts}
ATTACKERS = {"knows": dict[str, Some[Defence]], "penalties": Listed[Penalty]}

# The type of each key, in the order of params.yaml. A section with defaults is a class, above.
SECTIONS = {
    "seed": Seed,
    "confidence": Share,
    "victims": Victims,
    "attack": Attack,
    "detector": {"false_positive_rate": Share},
    "rollout": Rollout,
    "competence": SAMPLE,
    "wiring": {**SAMPLE, "planner_episodes": Starts},
    "trust": {**SAMPLE, "victims": Roles, "training_seeds": Some[Seed], "ablated_episodes": Starts},
    "renderer": SAMPLE,
    "prediction": {**SAMPLE, "victims": Some[str], "pictured": str},
    "mpc": {**SAMPLE, "epsilons": Some[Budget], "pathway_epsilon": Budget},
    "reactive": {
        **SAMPLE,
        "imagination_epsilon": Budget,
        "direct_epsilon": Budget,
        "universal_tasks": Some[Task],
        "universal_episodes": Starts,
        "universal_epsilons": Some[Budget],
    },
    "disconnected": {"task": Task, "episodes": Starts, "epsilon": Budget},
    "fast": {"task": Task, "episodes": Starts, "epsilons": Some[Budget]},
    "gate": {
        **SAMPLE,
        "epsilon": Budget,
        "calibration_starts": Some[Start],
        "gated_episodes": Starts,
    },
    "gate_curve": {"false_positive_rates": Some[Share]},
    "videos": {"task": Task, "start": Start, "planner_epsilon": Budget, "reactive_epsilon": Budget},
    "probes": {"victims": Roles, "tasks": Some[Task], "starts": Starts, "batch": Count | None},
    "corruption": {"epsilons": Some[Budget]},
    "convergence": {"epsilon": Budget, "steps": Some[Count]},
    "adaptive": {"epsilon": Budget, "penalties": Some[Annotated[float, Field(ge=0)]]},
    "matched": {"corruptions": Some[Annotated[float, Field(gt=0, lt=2)]]},
    "held_out": {"epsilons": Some[Budget], "penalties": Some[Penalty]},
    "informed": {"victims": Roles, "penalties": Some[Penalty]},
    "steering": {
        "epsilons": Some[Budget],
        "pairs": Annotated[Some[tuple[Task, Task]], BeforeValidator(_pairs)],
    },
    "targeted": {"epsilons": Some[Budget]},
    "universal": {
        "epsilons": Some[Budget],
        "fit": Some[Task],
        "held_out": Some[Task],
        "steps": Count,
    },
    "discrete": {"epsilon": Budget, "queries": Count},
    "coupling": {"epsilon": Budget},
    "examples": {"epsilon": Budget, "task": Task, "target": Task, "start": Start},
    "semantic": {"epsilon": Budget, "model": str, "controls": Starts},
    "pathways": {"studies": Annotated[list[Study], Field(min_length=1)]},
    "alarms": {"detectors": Some[Defence], "calibration_starts": Some[Start]},
    "evasion": {
        **ATTACKERS,
        **SAMPLE,
        "epsilon": Budget,
        "retreats": Seed,
        "harmless_episodes": Starts,
    },
    "evasion_probes": {**ATTACKERS, "starts": Starts, "restarts": Count},
    "soundness": {
        "planner_epsilon": Budget,
        "reactive_epsilon": Budget,
        "restarts": Count,
        "draws": Count,
    },
    "tour": {"epsilon": Budget, "probe": Seed},
}


def _model(name: str, kind: Any) -> Any:
    """A dict of types as `Settings` that need all of its keys. Any other type stays as it is."""
    if not isinstance(kind, dict):
        return kind
    fields: dict[str, Any] = {key: (_model(key, each), ...) for key, each in kind.items()}
    return create_model(name, __base__=Settings, **fields)


_Sections: Any = _model("sections", SECTIONS)


class Params(_Sections):
    """params.yaml, validated. Its keys are attributes, as in `params.mpc.episodes`."""

    @model_validator(mode="after")
    def _roles_have_victims(self) -> Self:
        for role, _ in self.victims:
            if not re.fullmatch(r"[a-z][a-z0-9_]*", role):
                raise ValueError(
                    f"victims: The role {role!r} names files. Use a to z, digits and _."
                )
        for section in ("probes", "trust"):
            for role in getattr(self, section).victims:
                check_choice(f"role in `{section}.victims`", role, dict(self.victims))
        if not {"reactive", "planner"} <= {*self.probes.victims}:
            raise ValueError(
                "probes.victims: keep `reactive` and `planner`. The claims judge them."
            )
        for role in self.informed.victims:
            check_choice("role in `informed.victims`", role, self.probes.victims)
        prediction = self.prediction
        check_choice("victim for `prediction.pictured`", prediction.pictured, prediction.victims)
        return self

    @model_validator(mode="after")
    def _attacks_have_controls(self) -> Self:
        mpc, reactive, gate, evasion = self.mpc, self.reactive, self.gate, self.evasion
        if mpc.pathway_epsilon not in mpc.epsilons:
            raise ValueError(
                "mpc.pathway_epsilon must be among `epsilons`, which give its controls."
            )
        other_tasks = {*reactive.universal_tasks} - {*reactive.tasks}
        if other_tasks or reactive.universal_episodes > reactive.episodes:
            raise ValueError(
                "reactive: `universal_tasks` and `universal_episodes` must lie within `tasks` and "
                "`episodes`, which give their clean controls."
            )
        if self.trust.ablated_episodes > self.trust.episodes:
            raise ValueError("trust.ablated_episodes cannot exceed `episodes`, their clean twins.")
        if gate.gated_episodes > gate.episodes:
            raise ValueError("gate.gated_episodes cannot exceed `episodes`, their ungated twins.")
        if evasion.episodes > evasion.harmless_episodes:
            raise ValueError(
                "evasion.episodes cannot exceed `harmless_episodes`, their clean twins."
            )
        return self

    @model_validator(mode="after")
    def _tests_are_held_out(self) -> Self:
        gate, starts = self.gate, self.alarms.calibration_starts
        if min(gate.calibration_starts) < gate.episodes:
            raise ValueError(f"gate.calibration_starts must be held out: {gate.episodes} or above.")
        if min(starts) < self.evasion.harmless_episodes or max(starts) >= self.competence.episodes:
            raise ValueError(
                "alarms.calibration_starts must lie within `competence.episodes`, which play them, "
                "and beyond `evasion.harmless_episodes`, which they judge."
            )
        if both := sorted({*self.universal.fit} & {*self.universal.held_out}):
            raise ValueError(f"universal: Tasks {both} cannot be both in `fit` and `held_out`.")
        return self

    @model_validator(mode="after")
    def _attackers_inputs_are_measured(self) -> Self:
        for names in (*self.evasion.knows.values(), *self.evasion_probes.knows.values()):
            if unknown := sorted({*names} - {*self.alarms.detectors}):
                raise ValueError(f"An attacker `knows` {unknown}. Add them to `alarms.detectors`.")
        if unfitted := sorted({*self.reactive.universal_epsilons} - {*self.universal.epsilons}):
            raise ValueError(
                f"reactive.universal_epsilons: add {unfitted} to `universal.epsilons` too."
            )
        return self
