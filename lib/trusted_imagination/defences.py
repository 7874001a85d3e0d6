"""When a monitor's score raises an alarm, and how clean episodes set the alarms."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from trusted_imagination._runtime.choices import check_choice
from trusted_imagination._runtime.settings import Settings

if TYPE_CHECKING:  # a simulator's worker needs alarms, and has no use for pandas
    import pandas as pd

# `per_look` is the paper's detector at its own threshold. The others are set per episode.
Defence = Literal["per_look", "paper", "two_sided", "surprise", "combined"]


class Alarm(Settings, frozen=True):
    """It fires on a monitor's score above `high`, or below `low` unless that is 0."""

    monitor: str = "detector"
    low: Annotated[float, Field(allow_inf_nan=False)] = 0.0
    high: Annotated[float, Field(allow_inf_nan=False)]

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        # The built-in scores are never negative, but a user's may be.
        if self.low >= self.high and (self.low or self.monitor in ("detector", "surprise")):
            raise ValueError(f"An alarm's `high` must exceed its `low`, {self.low:g}.")
        return self

    def excess(self, score: Any) -> Any:
        """How far outside the band a score is, in widths of the band. Inside it is at most 0."""
        if self.low != 0:
            return abs(score - (self.low + self.high) / 2) / (self.high - self.low) - 0.5
        return score / abs(self.high) - np.sign(self.high).item() if self.high else score


def _listed(value: Any) -> Any:
    """A bare number is the paper's threshold τ."""
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [{"high": each} if isinstance(each, int | float) else each for each in values]


Alarms = Annotated[tuple[Alarm, ...], BeforeValidator(_listed)]
Defences = Mapping[str, Sequence[Alarm]]


def calibrate(
    clean: "pd.DataFrame", defence: str, rate: float = 0.05, *, monitor: str = "detector"
) -> tuple[Alarm, ...]:
    """The alarms that a new clean episode sets off with probability `rate`, or less.

    `clean` comes from `rollout`, or for `per_look` holds single observations. `defence` is one of
    `Defence`, applied to `monitor`, or a monitor's name, for an alarm on its high scores.
    A defence with several limits divides the rate among them.
    """
    of_episodes = "detector_peak" in clean
    names = [x.removesuffix("_peak") for x in clean if x.endswith("_peak") or not of_episodes]
    check_choice("detector", defence, dict.fromkeys([*get_args(Defence), *names]))
    if not 0 < rate < 1:
        raise ValueError(f"A rate of false alarms lies between 0 and 1, and {rate} does not.")
    if defence == "combined":
        sides = calibrate(clean, "two_sided", rate / 2, monitor=monitor)
        return sides + calibrate(clean, "surprise", rate / 2)
    if defence == "per_look" and of_episodes:
        raise ValueError("`per_look` is set on single observations, not on episodes.")
    if defence not in ("per_look", "paper", "two_sided"):
        monitor = defence
    elif defence != "per_look" and not of_episodes:
        raise ValueError(f"`{defence}` is set on episodes. On single observations use `per_look`.")

    def limit(extreme: str, below: float) -> float:
        scores = _scores(clean, monitor, extreme).dropna()
        # Weibull's positions, k / (n + 1), are the chance that a new score falls below the k-th.
        return float(np.quantile(scores, below, method="weibull"))

    if defence == "two_sided":
        limits = {"low": limit("low", rate / 2), "high": limit("peak", 1 - rate / 2)}
        return (Alarm.checked({"monitor": monitor} | limits),)
    return (Alarm.checked({"monitor": monitor, "high": limit("peak", 1 - rate)}),)


def fires(rows: "pd.DataFrame", alarms: Sequence[Alarm]) -> "pd.Series":
    """Does any of the alarms fire on each episode, or on each single observation?

    A gate changes nothing until it fires, so an ungated episode shows what any gate would do.
    """
    if "gate" in rows and rows.gate.notna().any():
        raise ValueError("A gate has cut these episodes short. Give some that had no gate.")
    fired = rows[[]].any(axis="columns")
    for alarm in alarms:
        for extreme in ("low", "peak") if alarm.low else ("peak",):
            fired |= alarm.excess(_scores(rows, alarm.monitor, extreme)) > 0
    return fired


def _scores(rows: "pd.DataFrame", monitor: str, extreme: str) -> "pd.Series":
    """A missing score is an error: it would pass for one that raises no alarm."""
    column = f"{monitor}_{extreme}" if "detector_peak" in rows else monitor
    missing = rows[column].isna() if column in rows else np.array(True)
    # An episode of one decision has no surprise.
    if len(rows) and (missing.all() if monitor == "surprise" else missing.any()):
        raise ValueError(
            f"Some of these rows have no `{column}`. Measure them with that monitor: `detector` "
            "needs a denoiser, and `surprise` two decisions or more."
        )
    return rows[column]


def known(defences: Defences, knows: Mapping[str, Sequence[str]]) -> dict[str, list[Alarm]]:
    """For each attacker, all the alarms of the defences that it knows."""
    return {
        attacker: [alarm for name in names for alarm in defences[name]]
        for attacker, names in knows.items()
    }


def from_table(table: "pd.DataFrame", victim: str) -> dict[str, list[Alarm]]:
    """One victim's defences, from the rows of artifacts/alarms.csv."""
    check_choice("calibrated victim", victim, table.victim.unique().tolist())
    return {
        name: [Alarm.checked(row) for row in rows[list(Alarm.model_fields)].to_dict("records")]
        for name, rows in table[table.victim == victim].groupby("defence", sort=False)
    }
