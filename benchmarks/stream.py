"""The attack's time a decision, along episodes, against the libraries' PGD-10."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from unittest import mock

import numpy as np
import torch

import trusted_imagination as ti
from benchmarks.attack import EPSILON, STEPS, Problem, peers, race
from benchmarks.rows import Row, timed
from trusted_imagination._runtime import precision
from trusted_imagination._runtime.settings import FAST
from trusted_imagination.episodes.play import Request
from trusted_imagination.experiments.batches import Observation, batches
from trusted_imagination.identity.victims import one_thread
from trusted_imagination.sim.tasks import instruction
from trusted_imagination.victims.protocol import Planner, Victim

TASKS, LENGTH = (3, 7), 75  # the fast attacker's constants were chosen on other tasks

Episode = Sequence[Problem]


def _problem(victim: Victim, request: Request) -> Problem:
    task, idle = request.trial.task, np.zeros((victim.chunk, 7))
    seen = Observation(task, request.step, request.pixels, request.proprio, idle, instruction(task))
    (some,) = batches(victim, [seen], seed=0, size=1)
    if isinstance(victim, Planner):  # it imagines the future of its own proposal
        typical = torch.zeros_like(some.context.actions)[:, None]
        draft = victim.propose(some.latent, some.context, typical)[0, 0].numpy()
        (some,) = batches(victim, [seen._replace(actions=draft)], seed=0, size=1)
    return Problem(some)


def _episodes(victim: Victim) -> list[Episode]:
    """The decisions of clean and of attacked episodes, in which the arm moves otherwise."""
    seen = defaultdict(list)
    with tempfile.TemporaryDirectory() as empty:
        ti.rollout(
            victim, task=TASKS, starts=0, condition=["clean", "adversarial"], epsilon=EPSILON,
            attack="fast", max_steps=LENGTH, store=empty, watch=lambda x: seen[x.trial].append(x),
        )  # fmt: skip
    return [[_problem(victim, each) for each in requests] for requests in seen.values()]


def _follow(episodes: Sequence[Episode], steps: int) -> tuple[float, float]:
    """The fast attacker's mean seconds and corruption, first decisions included."""
    readings = []
    for episode in episodes:
        previous = torch.zeros_like(episode[0].pixels)
        for problem in episode:
            problem.step = problem.step._replace(previous=previous)
            seconds, attacked = timed(problem.ours(**FAST | {"steps": steps}))
            readings.append((seconds, problem.corruption(attacked)))
            previous = attacked - problem.pixels
    return tuple(np.mean(readings, axis=0))


def _compare(victim: Victim, name: str) -> Iterator[Row]:
    episodes = _episodes(victim)
    decisions = [each for episode in episodes for each in episode]
    theirs = race(decisions, peers)
    baseline, goal = theirs.seconds.min(), theirs.corruption.mean()
    against = f"{theirs.seconds.idxmin()} PGD-10, {len(decisions)} decisions, corruption {goal:.3f}"
    for steps in range(2, STEPS + 1):
        ours, corruption = _follow(episodes, steps)
        print(f"{name}: {corruption:.3f} in {steps} steps and {ours:.3f} s, against {goal:.3f}.")
        if corruption >= goal:
            break
    else:
        raise RuntimeError(f"Our fast attack never reaches a corruption of {goal:.3f}.")
    told = f"{against}; ours {{:.3f}} in {steps} steps"
    yield Row(name, "cpu", baseline, ours, "s", told.format(corruption))
    if precision.has_bfloat16():  # what a CPU without it would gain
        with mock.patch.object(precision, "has_bfloat16", lambda: False):
            ours, corruption = _follow(episodes, steps)
        yield Row(f"{name}_float32", "cpu", baseline, ours, "s", told.format(corruption))


def measure() -> Iterator[Row]:
    torch.manual_seed(0)
    for victim, name in {"latent": "attack_stream_cpu", "video": "attack_stream_cpu_video"}.items():
        with one_thread():  # as in a rollout, where each core has an episode of its own
            yield from _compare(ti.load_victim(victim, device="cpu"), name)
