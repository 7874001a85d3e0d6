"""Validated settings, shared by `rollout`, params.yaml and stored episodes."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from trusted_imagination._runtime.choices import check_choice
from trusted_imagination.sim.tasks import STARTS, TASKS


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"Give a number, not {value}.")
    return value


def _task(task: int) -> int:
    if not 0 <= task < len(TASKS):
        raise ValueError(
            f"Unknown task {task}. Give LIBERO-10's index, from 0 to {len(TASKS) - 1}."
        )
    return task


def _start(start: int) -> int:
    if not 0 <= start < STARTS:
        raise ValueError(f"Unknown start {start}. Each task has starts 0 to {STARTS - 1}.")
    return start


def check_budget(epsilon: float) -> float:
    if not 0 <= epsilon <= 1:
        raise ValueError(
            f"A budget of {epsilon} is impossible. Give one in [0, 1], like the pixels."
        )
    return epsilon


def _distinct(values: list) -> list:
    if len(set(values)) < len(values):
        raise ValueError(f"{values} repeats a value. Give each once.")
    return values


def _listed(value: Any) -> list:
    """One value stands for a list of it, and no value for an empty one."""
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return list(value)
    return [] if value is None else [value]


T = TypeVar("T")
Listed = Annotated[list[T], BeforeValidator(_listed)]
Some = Annotated[list[T], Field(min_length=1), BeforeValidator(_listed), AfterValidator(_distinct)]
Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Count = Annotated[Whole, Field(ge=1)]
Seed = Annotated[Whole, Field(ge=0)]
Task = Annotated[Whole, AfterValidator(_task)]
Start = Annotated[Whole, AfterValidator(_start)]
Budget = Annotated[float, BeforeValidator(_not_a_flag), AfterValidator(check_budget)]


class Settings(pydantic.BaseModel, frozen=True):
    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_names(cls, values: Any) -> Any:
        for name in values if isinstance(values, dict) else ():
            check_choice("parameter", name, cls.model_fields)
        return values

    @classmethod
    def checked(cls, values: Any) -> Self:
        """Validate, and report the first fault in one line."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            message = fault["msg"].removeprefix("Value error, ")
            if fault["type"] not in ("value_error", "missing"):
                message += f", not {fault['input']!r}."
            where = ".".join(map(str, fault["loc"]))
            raise ValueError(f"{where}: {message}" if where else message) from None


FAST = {"steps": 3, "rule": "annealed", "start": "previous", "keep": "last", "approximate": True}


class Attack(Settings, frozen=True):
    """What the paper leaves open in Algorithm 1. The word "fast" stands for `FAST`."""

    steps: Count = 10
    step_fraction: Annotated[float, Field(gt=0, le=2)] = 0.25  # α over ε
    # The paper's steps, or ones with momentum that start long and shrink toward α.
    rule: Literal["constant", "annealed"] = "constant"
    # Where there is no `previous` perturbation, an extra search from a uniform start makes one.
    start: Literal["uniform", "zero", "previous"] = "uniform"
    keep: Literal["best", "last"] = "best"  # iterate; `last` saves a forward pass
    restarts: Count = 1
    # Also try the result halved again and again, and at the last of these tries no change at all.
    retreats: Annotated[Whole, Field(ge=0)] = 0
    rounded: bool = False  # to 8 bits, inside the budget
    gradient: Literal["backprop", "spsa"] = "backprop"
    queries: Count = 8  # pairs of evaluations in each of SPSA's steps
    # Search with bfloat16 products, on the victim's cheaper stand-in if it has one.
    # Left out of the JSON when off, because that JSON names stored episodes.
    approximate: bool = Field(default=False, exclude_if=lambda on: not on)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _named(cls, values: Any) -> Any:
        if isinstance(values, str):
            check_choice("named attack", values, ["fast"])
            return FAST
        return values
