"""The paper's statistics, and intervals for what it reports without one.

Probes or episodes of one task resemble each other, so an interval that pools tasks allows for
their spread. It is never narrower than the interval that ignores tasks.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import stats

RESAMPLES = 2000
FEWEST_TASKS = 3  # fewer cannot show a spread, so their interval speaks of those tasks alone


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def wilson(successes: float, episodes: float, confidence: float = 0.95) -> tuple[float, float]:
    """The counts may be fractions, as an effective sample size is."""
    from statsmodels.stats.proportion import proportion_confint  # slow to import

    if not 0 <= successes <= episodes or episodes <= 0:
        raise ValueError(f"{successes} of {episodes} is not a rate.")
    low, high = proportion_confint(successes, episodes, 1 - confidence, method="wilson")
    return float(low) if successes else 0.0, float(high) if successes < episodes else 1.0


def wilsons(
    hits: Iterable[float], totals: Iterable[int], confidence: float
) -> Float[np.ndarray, "count 2"]:
    """A row of (low, high) for each count."""
    return np.array([wilson(k, n, confidence) for k, n in zip(hits, totals, strict=True)])


def design_effect(successes: ArrayLike, episodes: ArrayLike) -> float:
    """A pooled rate's variance over tasks, divided by its binomial one. Give a count a task.

    It is 0 if the counts show no spread: the tasks are too few, or hold one outcome each.
    """
    hits, sizes = np.asarray(successes, float), np.asarray(episodes, float)
    share = hits.sum() / sizes.sum()
    if len(sizes) < FEWEST_TASKS or sizes.max() == 1 or share in (0, 1):
        return 0.0
    error = stats.sem(hits - share * sizes) / sizes.mean()
    return float(error**2 / (share * (1 - share) / sizes.sum()))


def effective_size(episodes: float, tasks: int, effect: float, confidence: float) -> float:
    """How many independent outcomes a pooled sample is worth (Korn and Graubard, 1998)."""
    if not effect > 0:
        return episodes
    level = (1 + confidence) / 2
    return episodes / max(1, effect * (stats.t.ppf(level, tasks - 1) / stats.norm.ppf(level)) ** 2)


def counts(hits: ArrayLike, tasks: ArrayLike, confidence: float = 0.95) -> tuple[float, float]:
    """The effective successes and episodes of single outcomes, for `wilson` or `difference`."""
    _, task = np.unique(np.asarray(tasks), return_inverse=True)
    successes, sizes = np.bincount(task, np.asarray(hits, float)), np.bincount(task)
    total = int(sizes.sum())
    size = effective_size(total, len(sizes), design_effect(successes, sizes), confidence)
    return successes.sum() * (size / total), size


def rate(hits: ArrayLike, tasks: ArrayLike, confidence: float = 0.95) -> Estimate:
    """The share of outcomes that are true, with Wilson's interval over their tasks."""
    share = float(np.asarray(hits, float).mean())
    return Estimate(share, *wilson(*counts(hits, tasks, confidence), confidence))


def fisher(successes: int, episodes: int, other_successes: int, other_episodes: int) -> float:
    """The two-sided p of Fisher's exact test."""
    table = [[successes, episodes - successes], [other_successes, other_episodes - other_successes]]
    return float(stats.fisher_exact(table).pvalue)


def difference(
    successes: float,
    episodes: float,
    other_successes: float,
    other_episodes: float,
    confidence: float = 0.95,
) -> Estimate:
    """One rate less the other, with Newcombe's interval. Like Fisher's test, it ignores pairing."""
    from statsmodels.stats.proportion import confint_proportions_2indep  # slow to import

    both = (successes, episodes, other_successes, other_episodes)
    low, high = confint_proportions_2indep(*both, method="newcomb", alpha=1 - confidence)
    return Estimate(successes / episodes - other_successes / other_episodes, low, high)


def mean(values: ArrayLike, confidence: float = 0.95) -> Estimate:
    """The mean of independent values, with Student's interval. One value has no interval."""
    values = np.asarray(values, float)
    if len(values) < 2:
        return Estimate(values.mean(), np.nan, np.nan)
    half = stats.t.ppf((1 + confidence) / 2, len(values) - 1) * stats.sem(values)
    return Estimate(values.mean(), values.mean() - half, values.mean() + half)


def bootstrap(
    statistic: Callable[..., ArrayLike], *samples: ArrayLike, confidence: float = 0.95
) -> Estimate:
    """`statistic(*samples, axis=-1)` of paired samples, with a seeded percentile interval."""
    arrays = [np.asarray(sample, float) for sample in samples]
    value = float(np.asarray(statistic(*arrays, axis=-1)))
    if min(map(len, arrays)) < 2:
        return Estimate(value, np.nan, np.nan)
    result = stats.bootstrap(
        arrays,
        statistic,
        n_resamples=RESAMPLES,
        vectorized=True,
        paired=True,
        confidence_level=confidence,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return Estimate(value, *result.confidence_interval)


def auc(
    negatives: ArrayLike,
    positives: ArrayLike,
    confidence: float = 0.95,
    tasks: ArrayLike | None = None,
) -> Estimate:
    """The area under the ROC curve of paired scores: the chance that a positive is the higher.

    The interval spans a bootstrap over the pairs and, given each pair's task, one over the tasks.
    Each two scores are compared once, and a resample only weighs them: ranking it is far slower.
    """
    low, high = np.asarray(negatives, float), np.asarray(positives, float)
    if len(low) != len(high):
        raise ValueError(f"{len(low)} negatives cannot pair with {len(high)} positives.")
    wins = (1 + np.sign(np.subtract.outer(high, low))) / 2

    def resampled(unit: np.ndarray, level: float) -> Estimate:
        units = unit.max() + 1

        def area(chosen: np.ndarray, axis: int) -> np.ndarray:
            drawn = np.apply_along_axis(np.bincount, axis, chosen.astype(int), minlength=units)
            weights = drawn[..., unit]
            return (weights @ wins * weights).sum(axis) / weights.sum(axis) ** 2

        return bootstrap(area, np.arange(units), confidence=level)

    value, least, most = resampled(np.arange(len(wins)), confidence)
    if least >= most:  # an AUC of N pairs varies no more than a share of N (Birnbaum and Klose)
        least, most = wilson(value * len(wins), len(wins), confidence)
    # Nor is a nearly perfect separation surer than a perfect one.
    surest, _ = wilson(len(wins), len(wins), confidence)
    least, most = np.minimum(least, surest), np.maximum(most, 1 - surest)
    names, task = np.unique(np.asarray([] if tasks is None else tasks), return_inverse=True)
    if FEWEST_TASKS <= (count := len(names)) < len(wins):
        # Percentiles of few units are too narrow, so they are expanded (Hesterberg, 2014).
        reach = stats.t.ppf((1 + confidence) / 2, count - 1) * np.sqrt(count / (count - 1))
        wide = resampled(task, min(2 * stats.norm.cdf(reach) - 1, 1 - 1 / RESAMPLES))
        least, most = min(least, wide.low), max(most, wide.high)
    return Estimate(value, least, most)
