"""Make a stored episode's decisions again, while the scene follows its stored actions."""

import math
from collections.abc import Callable

import numpy as np

from trusted_imagination._runtime import provenance
from trusted_imagination.episodes.host import local_platform
from trusted_imagination.episodes.play import Decision, Request, to_levels
from trusted_imagination.episodes.records import Episode
from trusted_imagination.sim.tasks import ACTION_LEVELS
from trusted_imagination.victims.protocol import Victim


class Recomputation:
    """The `decide` of `play`. It notes how far each new decision is from the stored one."""

    def __init__(self, episode: Episode, decide: Callable[[Request], Decision]) -> None:
        self.episode, self._decide = episode, decide
        self.errors: dict[int, dict[str, float]] = {}  # by the decision's number

    def __call__(self, request: Request) -> Decision:
        decision, episode = self._decide(request), self.episode
        if request.trial.treatment != episode.trial.treatment:  # it lends `swapped` its futures
            return decision
        stored = {name: each[request.number] for name, each in scores(episode).items()}
        stored = {name: score for name, score in stored.items() if not math.isnan(score)}
        new = decision.scores | {"corruption": decision.corruption}
        errors = {
            x: abs(new[x] - stored[x]) / max(abs(stored[x]), 0.01) for x in stored.keys() & new
        }
        actions = episode.actions[request.step :][: len(decision.actions)]
        if len(actions):  # there are none after a gate has fired
            chosen = to_levels(decision.actions)[: len(actions)] / ACTION_LEVELS
            errors["actions"] = float(np.abs(chosen - actions)[:, :6].mean())
        self.errors[request.number] = errors
        return decision._replace(actions=actions, scores=stored)  # so a gate fires as it did


def scores(episode: Episode) -> dict[str, list[float]]:
    """The stored scores, one for every decision. The first has no surprise, and gets NaN."""
    built_in = {name: getattr(episode, name) for name in ("corruption", "detector", "surprise")}
    return {
        name: [math.nan] * (len(episode.corruption) - len(values)) + values
        for name, values in (built_in | episode.monitors).items()
        if values
    }


def at_home(episode: Episode, victim: Victim) -> bool:
    """Would this machine play the episode with the same pixels and the same arithmetic?"""
    host = provenance.machine()
    same = all(episode.provenance.get(key) == host[key] for key in ("processor", "torch"))
    return same and episode.platform == local_platform(victim, batch=1)
