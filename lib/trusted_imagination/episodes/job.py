"""An episode as a worker's job. Like `play`, it needs no torch of its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from trusted_imagination._runtime import workers
from trusted_imagination.episodes import sources
from trusted_imagination.episodes.play import Decision, Eyes, Look, play
from trusted_imagination.episodes.records import Trial


@dataclass
class Job:
    agent: Callable[[Look], Decision] | None  # without one, the driver is asked
    eyes: Eyes
    watched: bool
    unchecked: Mapping[str, str]  # the driver's `sources`

    def __call__(self, trial: Trial) -> dict[str, Any]:
        sources.check(self.unchecked)
        self.unchecked = {}  # once imported, the code no longer follows its files
        return play(trial, decide=self._decide, eyes=self.eyes, watched=self.watched)

    def _decide(self, look: Look) -> Decision:
        if self.agent is None:
            return workers.ask(look)
        workers.beat()  # a donor's episode sends no notes
        return self.agent(look)
