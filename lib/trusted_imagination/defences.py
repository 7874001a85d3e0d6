"""The detectors that we compare, and how clean episodes set their alarms."""

from collections.abc import Mapping, Sequence
from typing import get_args

import numpy as np
import pandas as pd

from trusted_imagination.alarms import Alarm, Defence
from trusted_imagination.choices import check_choice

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
