"""Clean, random and adversarial episodes end to end, against one stock episode at a time."""

import functools
import tempfile
from collections.abc import Iterator

import numpy as np
import torch

import trusted_imagination as ti
from benchmarks.rows import Row, timed
from trusted_imagination.episodes.agent import Agent, Models
from trusted_imagination.episodes.decision import decide
from trusted_imagination.episodes.play import Request, to_levels
from trusted_imagination.episodes.records import Trial
from trusted_imagination.episodes.store import Store
from trusted_imagination.sim import stock
from trusted_imagination.sim.tasks import ACTION_LEVELS
from trusted_imagination.victims.protocol import Victim

TASK, CONDITIONS = 4, ("clean", "random", "adversarial")


def _in_stock(victim: Victim, trials: list[Trial]) -> int:
    """The usual script: one process with every core, and eager PGD. Returns the steps taken."""
    env, agent, total = stock.open_env(TASK), Agent(Models(victim), batch=1), 0
    for trial in trials:
        condition = agent.models.condition(trial.treatment)
        seen, step, success = stock.begin(env, TASK, trial.start, trial.seed), 0, False
        while not success and step < trial.max_steps:
            if step % victim.chunk == 0:
                hand = env.sim.data.site_xmat[env.robots[0].eef_site_id].reshape(3, 3).T
                proprio = np.r_[
                    seen["robot0_eef_pos"], hand[0], hand[2], seen["robot0_gripper_qpos"]
                ]
                inputs = agent.inputs([Request(trial, step, stock.pixels(seen)[None], proprio)])
                chunk = to_levels(
                    decide(victim, condition, trial.treatment, {}, inputs).actions[0].cpu().numpy()
                )
            seen, _, success, _ = env.step(chunk[step % victim.chunk] / ACTION_LEVELS)
            step += 1
        total += step
    env.close()
    return total


def measure() -> Iterator[Row]:
    victim, on_gpu = ti.load_victim("latent"), torch.cuda.is_available()
    starts = range(16 if on_gpu else 2)
    with tempfile.TemporaryDirectory() as empty:
        run = functools.partial(
            ti.rollout, task=TASK, starts=starts, condition=CONDITIONS, store=empty
        )
        ours, table = timed(lambda: run(victim))
        # Stock plays one at a time, so its rate needs no more starts than two.
        trials = [episode.trial for episode in Store(empty) if episode.trial.start < 2]
    baseline, steps = timed(lambda: _in_stock(victim, trials))
    against = f"stock LIBERO, {len(trials)} episodes: {steps} steps in {baseline:.0f} s"
    against += f"; ours {len(table)} episodes: {table.steps.sum()} in {ours:.0f} s"
    name, device = ("table8_gpu", "cuda") if on_gpu else ("table8_cpu", "cpu")
    # By the step, because the two sides' attacked episodes differ in length.
    yield Row(name, device, steps / baseline, table.steps.sum() / ours, "steps/s", against)
