"""Check stored episodes and probes against stock LIBERO and against today's code."""

import functools
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from trusted_imagination import probes as probing
from trusted_imagination import workers
from trusted_imagination.episodes import identity
from trusted_imagination.episodes.agent import Agent
from trusted_imagination.episodes.play import Eyes, Look, Run, to_levels
from trusted_imagination.episodes.records import Episode
from trusted_imagination.episodes.store import Store
from trusted_imagination.sim.tasks import ACTION_LEVELS, IMAGE_SIZE
from trusted_imagination.victims.protocol import Victim

LOOKS = (0, 2, 4)  # early ones, before contacts can amplify another processor's rounding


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


def sample(episodes: Iterable[Episode], per_group: int) -> list[Episode]:
    """A fixed draw from each code, platform, task, treatment and outcome."""
    groups = defaultdict(list)
    for each in episodes:
        trial = each.trial
        groups[trial.code, each.platform, trial.task, trial.treatment, each.success].append(each)
    draw = random.Random(0)
    return [e for group in groups.values() for e in draw.sample(group, min(per_group, len(group)))]


def verify(
    victim: Victim, episodes: Sequence[Episode], probes: Sequence[probing.Probe] = ()
) -> pd.DataFrame:
    """One row a check, with its error, its tolerance and whether it `passed`."""
    here, host = identity.local_platform(victim, batch=1), identity.provenance()

    def tolerance(episode: Episode) -> Tolerance:
        same = all(episode.provenance[key] == host[key] for key in ("processor", "torch"))
        return AT_HOME if same and episode.platform == here else ELSEWHERE

    checks = [check for _, check in workers.run(_replay_in_stock, episodes)]
    jobs = [(episode, tolerance(episode)) for episode in episodes]
    for _, some in workers.run(functools.partial(_decide_again, victim), jobs):
        checks += some
    for old, new in zip(probes, probing.render(probes, Eyes(IMAGE_SIZE, 0)), strict=True):
        name = f"probe of task {old.task}, start {old.start}"
        grey = np.abs(new.pixels.astype(int) - old.pixels).mean()
        checks += [
            Check(name, "state", np.abs(new.state - old.state).max(), PROBE_STATE),
            Check(name, "pixels", grey, PROBE_GREY_LEVELS),
        ]
    table = pd.DataFrame(checks).sort_values(["subject", "check"], ignore_index=True)
    return table.assign(passed=table.error <= table.tolerance)


def rekey(store: Store, episodes: Iterable[Episode], code: str) -> None:
    """File verified episodes under today's code. Provenance keeps the code that played them."""
    for old in episodes:
        update: dict[str, Any] = {
            "trial": old.trial.model_copy(update={"code": code}),
            "provenance": {"played_by_code": old.trial.code} | old.provenance,
        }
        new = old.model_copy(update=update)
        if not store.path(new.trial, new.platform.key).exists():
            store.put(new)
            store.path(old.trial, old.platform.key).unlink()


def _replay_in_stock(episode: Episode) -> Check:
    from trusted_imagination.sim import stock

    trial = episode.trial
    env = stock.open_env(trial.task, use_camera_obs=False, has_offscreen_renderer=False)
    stock.begin(env, trial.task, trial.start, trial.seed)
    success = any(env.step(action)[2] for action in episode.actions)
    env.close()
    return Check(str(trial), "success in stock LIBERO", float(success != episode.success), 0)


def _decide_again(victim: Victim, job: tuple[Episode, Tolerance]) -> list[Check]:
    episode, tolerance = job
    trial, agent, errors = episode.trial, Agent(victim, batch=1), defaultdict(list)
    for index in (index for index in LOOKS if index < len(episode.corruption)):
        step = index * victim.chunk
        run = Run(trial.task, trial.start, trial.seed, Eyes(victim.image_size, victim.history))
        decision = agent(Look(trial, step, *run.replay(episode.actions[:step], victim.chunk)))
        stored = episode.actions[step : step + victim.chunk]
        actions = to_levels(decision.actions)[: len(stored)] / ACTION_LEVELS
        errors["actions"].append(np.abs(actions - stored)[:, :6].mean())
        errors["corruption"].append(_relative(decision.corruption, episode.corruption[index]))
        if decision.detector is not None:
            errors["detector"].append(_relative(decision.detector, episode.detector[index]))

    limits = {
        "actions": tolerance.attacked_action if trial.treatment.attack else tolerance.action,
        "corruption": tolerance.score,
        "detector": tolerance.score,
    }
    return [
        Check(str(trial), name, float(np.mean(values)), limits[name])
        for name, values in errors.items()
        if np.isfinite(limits[name])
    ]


def _relative(new: float, stored: float) -> float:
    return abs(new - stored) / max(abs(stored), 0.01)
