"""Count the attempts at jobs whose workers are lost, here or on a cluster."""

import logging
from collections import Counter
from collections.abc import Hashable

ATTEMPTS = 3


class Attempts:
    """A job is deterministic, so a new attempt at it begins by repeating the last one's notes."""

    def __init__(self, advice: str) -> None:
        self._advice = advice
        self._losses: Counter[Hashable] = Counter()
        self._heard: Counter[Hashable] = Counter()  # in this attempt
        self._passed: Counter[Hashable] = Counter()  # in any

    def is_news(self, job: Hashable) -> bool:
        """Count one note of this job, and say whether no earlier attempt got as far."""
        self._heard[job] += 1
        if news := self._heard[job] > self._passed[job]:
            self._passed[job] += 1
        return news

    def restart(self, job: Hashable) -> None:
        del self._heard[job]

    def lose(self, job: Hashable, story: str) -> None:
        """Prepare for another attempt, or raise if that was the last."""
        self._losses[job] += 1
        if self._losses[job] >= ATTEMPTS:
            raise RuntimeError(f"{story}, at the last of {ATTEMPTS} attempts. {self._advice}")
        logging.getLogger(__name__).warning("%s. Trying again.", story)
        self.restart(job)
