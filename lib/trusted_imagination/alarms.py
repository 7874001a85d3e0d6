"""When a monitor's score raises an alarm."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from trusted_imagination.settings import Settings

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
