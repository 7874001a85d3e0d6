"""The paper's statistics, and intervals for what it reports without one."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import stats

RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def wilson(successes: int, episodes: int, confidence: float = 0.95) -> tuple[float, float]:
    test = stats.binomtest(int(successes), int(episodes))
    interval = test.proportion_ci(confidence, method="wilson")
    return interval.low, interval.high


def wilsons(
    counts: Iterable[int], totals: Iterable[int], confidence: float
) -> Float[np.ndarray, "count 2"]:
    """A row of (low, high) for each count."""
    cached = functools.cache(wilson)  # a table repeats its counts, and SciPy takes milliseconds
    return np.array([cached(k, n, confidence) for k, n in zip(counts, totals, strict=True)])


def fisher(successes: int, episodes: int, other_successes: int, other_episodes: int) -> float:
    """The two-sided p of Fisher's exact test."""
    table = [[successes, episodes - successes], [other_successes, other_episodes - other_successes]]
    return float(stats.fisher_exact(table).pvalue)


def difference(
    successes: int,
    episodes: int,
    other_successes: int,
    other_episodes: int,
    confidence: float = 0.95,
) -> Estimate:
    """One rate less the other, with Newcombe's interval. Like Fisher's test, it ignores pairing."""
    from statsmodels.stats.proportion import confint_proportions_2indep  # slow to import

    counts = (successes, episodes, other_successes, other_episodes)
    low, high = confint_proportions_2indep(*counts, method="newcomb", alpha=1 - confidence)
    return Estimate(successes / episodes - other_successes / other_episodes, low, high)


def mean(values: ArrayLike, confidence: float = 0.95) -> Estimate:
    """The mean of independent values, with Student's interval. One value has no interval."""
    values = np.asarray(values, float)
    if len(values) < 2:
        return Estimate(values.mean(), np.nan, np.nan)
    half = stats.t.ppf((1 + confidence) / 2, len(values) - 1) * stats.sem(values)
    return Estimate(values.mean(), values.mean() - half, values.mean() + half)


def bootstrap(
    statistic: Callable[..., ArrayLike],
    *samples: ArrayLike,
    confidence: float = 0.95,
    paired: bool = True,
) -> Estimate:
    """`statistic(*samples, axis=-1)`, with a percentile interval that is the same on every run."""
    arrays = [np.asarray(sample, float) for sample in samples]
    value = float(np.asarray(statistic(*arrays, axis=-1)))
    if min(map(len, arrays)) < 2:
        return Estimate(value, np.nan, np.nan)
    result = stats.bootstrap(
        arrays,
        statistic,
        n_resamples=RESAMPLES,
        vectorized=True,
        paired=paired,
        confidence_level=confidence,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return Estimate(value, *result.confidence_interval)


def auc(negatives: ArrayLike, positives: ArrayLike, confidence: float = 0.95) -> Estimate:
    """The area under the ROC curve of paired scores: the chance that a positive is the higher.

    Each two scores are compared once, and a resample only weighs them: ranking it is far slower.
    """
    low, high = np.asarray(negatives, float), np.asarray(positives, float)
    if len(low) != len(high):
        raise ValueError(f"{len(low)} negatives cannot pair with {len(high)} positives.")
    wins = (1 + np.sign(np.subtract.outer(high, low))) / 2

    def area(chosen: np.ndarray, axis: int) -> np.ndarray:
        weights = np.apply_along_axis(np.bincount, axis, chosen.astype(int), minlength=len(wins))
        return (weights @ wins * weights).sum(axis) / len(wins) ** 2

    return bootstrap(area, np.arange(len(wins)), confidence=confidence)
