"""The detector as a safety gate, which stops an episode at the first score above a threshold."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from trusted_imagination import stats
from trusted_imagination.report.paired import SCENE


def paired(episodes: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The clean episodes and the attacked ones, scene by scene."""
    by_scene, is_clean = episodes.set_index(SCENE), (episodes.condition == "clean").to_numpy()
    clean, attacked = by_scene[is_clean].sort_index(), by_scene[~is_clean].sort_index()
    if not clean.index.equals(attacked.index):
        raise ValueError(
            "The conditions are not paired. Give each scene one clean and one attacked episode."
        )
    return clean, attacked


def operating_points(
    calibration: pd.DataFrame, test: pd.DataFrame, rates: Iterable[float], confidence: float
) -> pd.DataFrame:
    """What gates set for these false-positive rates would do. The first row has no gate.

    A gate changes nothing until it fires, so ungated episodes tell its effect at any threshold.
    """
    if not calibration.merge(test, on=["task", "start"]).empty:
        raise ValueError(
            "Some test scenes also set the threshold. Hold the calibration starts out."
        )
    clean, attacked = paired(test)
    thresholds = {0.0: np.inf} | {
        rate: np.quantile(calibration.detector_peak, 1 - rate) for rate in sorted(rates)
    }
    points = []
    for rate, threshold in thresholds.items():
        calm, hit = (_outcome(each, threshold, confidence) for each in (clean, attacked))
        loss = stats.difference(
            calm.successes, len(clean), hit.successes, len(attacked), confidence
        )
        points.append(
            {"nominal_rate": rate, "threshold": threshold}
            | calm.add_prefix("clean_").to_dict()
            | hit.add_prefix("attacked_").to_dict()
            | {"loss": loss.value, "loss_low": loss.low, "loss_high": loss.high}
        )
    return pd.DataFrame(points)


def _outcome(episodes: pd.DataFrame, threshold: float, confidence: float) -> pd.Series:
    """Effective success: the task is done, and the gate never fired."""
    fired = episodes.detector_peak > threshold
    successes, count = int((episodes.success & ~fired).sum()), len(episodes)
    low, high = stats.wilson(successes, count, confidence)
    counts = {"stopped": int(fired.sum()), "successes": successes, "episodes": count}
    return pd.Series(counts | {"rate": successes / count, "low": low, "high": high}, dtype=object)


def against_twins(gated: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    """Each really gated episode, with what its ungated twin predicts of it."""
    keys = [*SCENE, "condition", "epsilon"]
    twins = test.set_index(keys)[["detector_peak", "success"]].add_prefix("twin_")
    both = gated.join(twins, on=keys, validate="one_to_one")
    if both.twin_success.isna().any():
        raise ValueError("A gated episode has no ungated twin. Gate only scenes of the test.")
    fires = both.twin_detector_peak > both.gate
    as_predicted = (both.stopped == fires) & (both.success == (both.twin_success & ~fires))
    return both.assign(as_predicted=as_predicted)
