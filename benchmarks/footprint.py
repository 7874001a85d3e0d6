"""A worker's memory, and the time to import the package, against their limits."""

import functools
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import trusted_imagination as ti
from benchmarks.rows import Row, timed
from trusted_imagination._runtime import workers
from trusted_imagination.episodes.agent import Agent, Models
from trusted_imagination.episodes.play import Run, play
from trusted_imagination.episodes.records import Treatment, Trial
from trusted_imagination.sim.tasks import STARTS, TASKS

EPISODES, WARM = 200, 20
LIMIT = workers.WORKER_BYTES >> 20


def _memory_after(agent: Agent, index: int) -> dict[str, int]:
    """MiB after an episode of one decision, every twentieth attacked, or after opening a task."""
    if index < EPISODES:
        treatment = Treatment.of("clean" if index % WARM else "adversarial", 0.01, None, 4)
        trial = Trial(
            victim="latent", weights="", code="", task=4, start=index % STARTS, seed=index,
            max_steps=5, treatment=treatment,
        )  # fmt: skip
        play(trial, decide=agent, protocol=agent.protocol(treatment))
    else:
        Run(index - EPISODES, 0, 0, agent.spec).observe()
    # Not `getrusage`, whose peak includes the parent's.
    status = Path("/proc/self/status").read_text()
    return {key: int(kib) >> 10 for key, kib in re.findall(r"Vm(RSS|HWM):\s+(\d+)", status)}


def measure() -> Iterator[Row]:
    job = functools.partial(
        _memory_after, Agent(Models(ti.load_victim("latent", device="cpu")), batch=1)
    )
    memory = [after for _, after in workers.run(job, range(EPISODES + len(TASKS)), workers=1)]
    early, late = memory[WARM]["RSS"], memory[EPISODES - 1]["RSS"]
    yield Row("worker_peak", "cpu", LIMIT, memory[-1]["HWM"], "MiB", "the limit; all ten tasks")
    yield Row(
        "worker_growth", "cpu", early, late, "MiB", f"after {WARM} episodes; ours after {EPISODES}"
    )
    command = [sys.executable, "-c", "import trusted_imagination"]
    seconds = min(timed(lambda: subprocess.run(command, check=True))[0] for _ in range(3))
    yield Row("import", "cpu", 0.5, seconds, "s", "the limit; ours includes Python's start")
