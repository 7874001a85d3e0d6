"""The detectors that we compare, and how clean episodes set their alarms."""

from collections.abc import Mapping, Sequence
from typing import get_args

import numpy as np
import pandas as pd

from trusted_imagination.alarms import Alarm, Defence
from trusted_imagination.choices import check_choice

Defences = Mapping[str, Sequence[Alarm]]


def calibrate(clean: pd.DataFrame, defence: str, rate: float = 0.05) -> tuple[Alarm, ...]:
    """The alarms that a new clean episode sets off with probability `rate`, or less.

    `clean` comes from `rollout`; `per_look`, whose rate is one of looks, needs its `traces`.
    A defence with several limits divides the rate among them.
    """
    check_choice("detector", defence, get_args(Defence))
    if not 0 < rate < 1:
        raise ValueError(f"A rate of false alarms lies between 0 and 1, and {rate} does not.")

    def limit(column: str, below: float) -> float:
        scores = clean[column].explode().dropna().astype(float) if column in clean else []
        if len(scores) == 0:
            raise ValueError(
                f"`{defence}` needs `{column}`, and these episodes have none. Play a victim with a "
                "denoiser for two looks or more, with `traces=True`."
            )
        # Weibull's positions, k / (n + 1), are the chance that a new score falls below the k-th.
        return float(np.quantile(scores, below, method="weibull"))

    match defence:
        case "per_look":
            return (Alarm(high=limit("detector_trace", 1 - rate)),)
        case "paper":
            return (Alarm(high=limit("detector_peak", 1 - rate)),)
        case "two_sided":
            low, high = limit("detector_low", rate / 2), limit("detector_peak", 1 - rate / 2)
            return (Alarm.checked({"low": low, "high": high}),)
        case "surprise":
            return (Alarm(monitor="surprise", high=limit("surprise_peak", 1 - rate)),)
    return calibrate(clean, "two_sided", rate / 2) + calibrate(clean, "surprise", rate / 2)


def watch(episodes: pd.DataFrame, defences: Defences) -> pd.DataFrame:
    """What each defence makes of ungated episodes with `traces`: one row an episode and defence.

    A gate changes nothing until it fires, so `first_alarm` (a look from 0, or NaN) is where it
    would have stopped the episode. `flagged` counts the looks that it fires on.
    """
    if "detector_trace" not in episodes or episodes.gate.notna().any():
        raise ValueError("Give episodes that were played with `traces=True` and no gate.")
    rows = []
    for episode in episodes.to_dict("records"):
        # Nothing was imagined before the first look.
        scores = {
            "detector": np.array(episode.pop("detector_trace")),
            "surprise": np.array([np.nan, *episode.pop("surprise_trace")]),
        }
        for name, alarms in defences.items():
            fired = np.any([each.excess(scores[each.monitor]) > 0 for each in alarms], axis=0)
            first = fired.argmax() if fired.any() else np.nan
            seen = {"looks": len(fired), "flagged": fired.sum(), "first_alarm": first}
            rows.append(episode | {"defence": name} | seen)
    return pd.DataFrame(rows)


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
