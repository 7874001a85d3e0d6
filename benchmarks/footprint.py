"""A worker's memory, and the time to import the package, against their limits."""

import functools
import resource
import subprocess
import sys
from collections.abc import Iterator

import psutil

import trusted_imagination as ti
from benchmarks.rows import Row, timed
from trusted_imagination import workers
from trusted_imagination.episodes.agent import Agent
from trusted_imagination.episodes.play import Eyes, play
from trusted_imagination.episodes.records import Treatment, Trial

EPISODES, WARM = 200, 20
LIMIT = workers.WORKER_BYTES >> 20


def _memory_after(agent: Agent, index: int) -> tuple[int, int]:
    """MiB now and at the peak, after an episode of one look. Every twentieth is attacked."""
    treatment = Treatment.of("clean" if index % WARM else "adversarial", 0.01, None, 4)
    trial = Trial(
        victim="latent",
        weights="",
        code="",
        task=4,
        start=index % 50,
        seed=index,
        max_steps=5,
        treatment=treatment,
    )
    play(trial, decide=agent, eyes=Eyes(agent.victim.image_size, agent.victim.history))
    return psutil.Process().memory_info().rss >> 20, resource.getrusage(
        resource.RUSAGE_SELF
    ).ru_maxrss >> 10


def measure() -> Iterator[Row]:
    job = functools.partial(_memory_after, Agent(ti.load_victim("latent", device="cpu"), batch=1))
    memory = dict(workers.run(job, range(EPISODES), workers=1))
    (early, _), (late, peak) = memory[WARM], memory[EPISODES - 1]
    yield Row("worker_peak", "cpu", LIMIT, peak, "MiB", "the limit; task 4, with the victim")
    yield Row(
        "worker_growth", "cpu", early, late, "MiB", f"after {WARM} episodes; ours after {EPISODES}"
    )
    command = [sys.executable, "-c", "import trusted_imagination"]
    seconds = min(timed(lambda: subprocess.run(command, check=True))[0] for _ in range(3))
    yield Row("import", "cpu", 0.5, seconds, "s", "the limit; ours includes Python's start")
