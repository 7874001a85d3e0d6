"""Attacked episodes end to end: the fast attacker against Algorithm 1."""

import functools
import tempfile
from collections.abc import Iterator

import trusted_imagination as ti
from benchmarks.rows import Row, timed
from trusted_imagination._runtime import workers

# Budgets at which the episodes fail, and so have one length under both attackers.
CASES = {"attacked_episodes_cpu": ("latent", 0.01), "attacked_episodes_cpu_video": ("video", 0.1)}


def measure() -> Iterator[Row]:
    starts = range(2 * workers.available())
    for name, (victim, epsilon) in CASES.items():
        rates, told = [], []
        for attack in (None, "fast"):
            with tempfile.TemporaryDirectory() as empty:
                play = functools.partial(
                    ti.rollout, ti.load_victim(victim, device="cpu"), starts=starts,
                    condition="adversarial", epsilon=epsilon, attack=attack, store=empty,
                )  # fmt: skip
                seconds, table = timed(play)
            rates.append(table.steps.sum() / seconds)
            told.append(
                f"{table.steps.sum()} steps at a corruption of {table.corruption.mean():.2f}"
            )
        against = f"Algorithm 1, {len(starts)} episodes at ε {epsilon}: {'; ours '.join(told)}"
        yield Row(name, "cpu", *rates, "steps/s", against)
