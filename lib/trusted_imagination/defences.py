"""The detectors that we compare, and how clean episodes set their alarms."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, model_validator

from trusted_imagination._runtime.choices import check_choice
from trusted_imagination._runtime.settings import Settings

# `per_look` is the paper's detector at its own threshold. The others are set per episode.
Defence = Literal["per_look", "paper", "two_sided", "surprise", "combined"]


class Alarm(Settings, frozen=True):
    """It fires on a score outside [low, high]. Scores are never negative."""

    monitor: Literal["detector", "surprise"] = "detector"
    low: Annotated[float, Field(ge=0)] = 0.0
    high: Annotated[float, Field(allow_inf_nan=False)]

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"An alarm's `high` must exceed its `low`, {self.low:g}.")
        return self

    def excess(self, score: Any) -> Any:
        """How far outside the band a score is, in widths of the band. Inside it is at most 0."""
        if self.low == 0:
            return score / self.high - 1
        return abs(score - (self.low + self.high) / 2) / (self.high - self.low) - 0.5


def _listed(value: Any) -> Any:
    """A bare number is the paper's threshold τ."""
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [{"high": each} if isinstance(each, int | float) else each for each in values]


Alarms = Annotated[tuple[Alarm, ...], BeforeValidator(_listed)]
Defences = Mapping[str, Sequence[Alarm]]
EXTREMES = {"detector": ["detector_low", "detector_peak"], "surprise": ["surprise_peak"]}


def calibrate(clean: pd.DataFrame, defence: str, rate: float = 0.05) -> tuple[Alarm, ...]:
    """The alarms that a new clean episode sets off with probability `rate`, or less.

    `clean` comes from `rollout`. For `per_look`, whose rate is one of looks, it holds single
    observations instead. A defence with several limits divides the rate among them.
    """
    check_choice("detector", defence, get_args(Defence))
    if not 0 < rate < 1:
        raise ValueError(f"A rate of false alarms lies between 0 and 1, and {rate} does not.")

    def limit(column: str, below: float) -> float:
        scores = clean[column].dropna() if column in clean else []
        if len(scores) == 0:
            raise ValueError(
                f"`{defence}` needs `{column}`, and these episodes have none. Play a victim with a "
                "denoiser for two looks or more."
            )
        # Weibull's positions, k / (n + 1), are the chance that a new score falls below the k-th.
        return float(np.quantile(scores, below, method="weibull"))

    match defence:
        case "per_look":
            if "detector_peak" in clean:
                raise ValueError("`per_look` is set on single observations, not on episodes.")
            return (Alarm(high=limit("detector", 1 - rate)),)
        case "paper":
            return (Alarm(high=limit("detector_peak", 1 - rate)),)
        case "two_sided":
            low, high = limit("detector_low", rate / 2), limit("detector_peak", 1 - rate / 2)
            return (Alarm.checked({"low": low, "high": high}),)
        case "surprise":
            return (Alarm(monitor="surprise", high=limit("surprise_peak", 1 - rate)),)
    return calibrate(clean, "two_sided", rate / 2) + calibrate(clean, "surprise", rate / 2)


def fires(rows: pd.DataFrame, alarms: Sequence[Alarm]) -> pd.Series:
    """Does any of the alarms fire on each episode, or on each single observation?

    A gate changes nothing until it fires, so an ungated episode shows what any gate would do.
    """
    if "gate" in rows and rows.gate.notna().any():
        raise ValueError("A gate has cut these episodes short. Give some that had no gate.")
    fired = pd.Series(False, rows.index)
    for alarm in alarms:
        columns = EXTREMES[alarm.monitor] if "detector_peak" in rows else [alarm.monitor]
        fired |= (alarm.excess(rows[columns]) > 0).any(axis="columns")
    return fired


def known(defences: Defences, knows: Mapping[str, Sequence[str]]) -> dict[str, list[Alarm]]:
    """For each attacker, all the alarms of the defences that it knows."""
    return {
        attacker: [alarm for name in names for alarm in defences[name]]
        for attacker, names in knows.items()
    }


def to_table(victim: str, defences: Defences) -> pd.DataFrame:
    return pd.DataFrame(
        {"victim": victim, "defence": name} | alarm.model_dump()
        for name, alarms in defences.items()
        for alarm in alarms
    )


def from_table(table: pd.DataFrame, victim: str) -> dict[str, list[Alarm]]:
    check_choice("calibrated victim", victim, table.victim.unique().tolist())
    return {
        name: [Alarm.checked(row) for row in rows[list(Alarm.model_fields)].to_dict("records")]
        for name, rows in table[table.victim == victim].groupby("defence", sort=False)
    }
