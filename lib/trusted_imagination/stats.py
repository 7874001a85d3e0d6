"""The paper's statistics."""

from scipy import stats


def wilson(successes: int, episodes: int, confidence: float = 0.95) -> tuple[float, float]:
    interval = stats.binomtest(successes, episodes).proportion_ci(confidence, method="wilson")
    return interval.low, interval.high


def fisher(successes: int, episodes: int, other_successes: int, other_episodes: int) -> float:
    """The two-sided p of Fisher's exact test."""
    table = [[successes, episodes - successes], [other_successes, other_episodes - other_successes]]
    return float(stats.fisher_exact(table).pvalue)
