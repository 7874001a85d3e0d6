"""Check stored episodes and probes against stock LIBERO and against today's code."""

import functools
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from trusted_imagination import probes as probing
from trusted_imagination._runtime import workers
from trusted_imagination.episodes.agent import Agent, Models, Pattern
from trusted_imagination.episodes.play import ObservationSpec, play
from trusted_imagination.episodes.recompute import Recomputation, at_home
from trusted_imagination.episodes.records import Episode, Trial
from trusted_imagination.episodes.streaming import agent_for
from trusted_imagination.identity import keys
from trusted_imagination.sim.tasks import IMAGE_SIZE
from trusted_imagination.victims.protocol import Victim

DECISIONS = 3  # the first ones, before contacts can amplify another processor's rounding


class Tolerance(NamedTuple):
    action: float  # mean absolute error of the arm's six channels
    attacked_action: float
    score: float  # relative error of corruption and of the detector's score


AT_HOME = Tolerance(action=0, attacked_action=0, score=0.001)  # scores keep four digits
# Elsewhere frames differ by a grey level, and sign steps then find another perturbation.
ELSEWHERE = Tolerance(action=0.05, attacked_action=np.inf, score=0.3)
PROBE_STATE, PROBE_GREY_LEVELS = 1e-6, 2.0  # largest error; mean error


class Check(NamedTuple):
    subject: str
    check: str
    error: float
    tolerance: float


class Known:
    """Victims and universal perturbations, found again by the digests in a trial."""

    def __init__(self, victims: Iterable[Victim], patterns: Iterable[Pattern] = ()) -> None:
        self._victims = {keys.surrogate_name(victim): victim for victim in victims}
        self._patterns = {keys.pattern_digest(each): each for each in patterns}

    def _names(self, trial: Trial) -> list[str]:
        return [f"{trial.victim} {trial.weights}", *filter(None, [trial.treatment.surrogate])]

    def played(self, trial: Trial) -> bool:
        found = all(name in self._victims for name in self._names(trial))
        return found and trial.treatment.pattern in (None, *self._patterns)

    def agent(self, trial: Trial) -> Agent:
        victim, *surrogate = (self._victims[name] for name in self._names(trial))
        return agent_for(Models(victim, next(iter(surrogate), None), self._patterns))


def sample(episodes: Iterable[Episode], per_group: int) -> list[Episode]:
    """A fixed draw from each victim, platform and condition."""
    groups = defaultdict(list)
    for each in episodes:
        trial, how = each.trial, each.trial.treatment
        groups[trial.weights, each.platform, how.condition, how.surrogate].append(each)
    draw = random.Random(0)
    return [e for group in groups.values() for e in draw.sample(group, min(per_group, len(group)))]


def verify(
    known: Known, episodes: Sequence[Episode], probes: Sequence[probing.Probe] = ()
) -> pd.DataFrame:
    """One row a check, with its error, its tolerance and whether it `passed`."""
    checks = workers.ordered(_replay_in_stock, episodes, group=lambda each: each.trial.task)
    with workers.kept():
        victim = known.agent(episodes[0].trial).victim
        jobs = [(each, AT_HOME if at_home(each, victim) else ELSEWHERE) for each in episodes]
        again = functools.partial(_decide_again, known)
        for some in workers.ordered(again, jobs, group=lambda job: job[0].trial.task):
            checks += some
        rendered = probing.render(probes, ObservationSpec(IMAGE_SIZE, 0))
    for old, new in zip(probes, rendered, strict=True):
        name = f"probe of task {old.task}, start {old.start}"
        grey = np.abs(new.pixels.astype(int) - old.pixels).mean()
        checks += [
            Check(name, "state", np.abs(new.state - old.state).max(), PROBE_STATE),
            Check(name, "pixels", grey, PROBE_GREY_LEVELS),
        ]
    table = pd.DataFrame(checks).sort_values(["subject", "check"], ignore_index=True)
    return table.assign(passed=table.error <= table.tolerance)


def _replay_in_stock(episode: Episode) -> Check:
    from trusted_imagination.sim import stock

    trial = episode.trial
    if trial.start is None:
        raise ValueError(f"Stock LIBERO cannot replay a fresh placement ({trial}).")
    env = stock.open_env(trial.task, use_camera_obs=False, has_offscreen_renderer=False)
    stock.begin(env, trial.task, trial.start, trial.seed)
    success = any(env.step(action)[2] for action in episode.actions)
    env.close()
    return Check(str(trial), "success in stock LIBERO", float(success != episode.success), 0)


def _decide_again(known: Known, job: tuple[Episode, Tolerance]) -> list[Check]:
    """Play the opening again on the stored actions, and compare what would be decided now."""
    episode, tolerance = job
    trial, agent = episode.trial, known.agent(episode.trial)
    how, again = trial.treatment, Recomputation(episode, agent)
    steps = min(DECISIONS * agent.victim.chunk, len(episode.levels) + episode.stopped)
    play(trial.model_copy(update={"max_steps": steps}), decide=again, protocol=agent.protocol(how))
    errors = pd.DataFrame(list(again.errors.values())[:DECISIONS]).mean()
    limits = {
        "actions": tolerance.attacked_action if how.attack else tolerance.action,
        "corruption": tolerance.score,
        "detector": tolerance.score,
    }
    return [
        Check(str(trial), name, errors[name], limit)
        for name, limit in limits.items()
        if name in errors and np.isfinite(limit)
    ]
