"""From a new process to the first decision, against the code of an earlier commit."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.rows import Row
from trusted_imagination.pipeline.project import open_project

BASELINE, REPEATS = "64833b5", 3
# `watch` is called once a decision's actions have been played.
SCRIPT = """
import os, sys, time, trusted_imagination as ti
def stop(request):
    print(time.time(), flush=True)
    os._exit(0)
ti.rollout(ti.load_victim(sys.argv[1]), starts=range(int(sys.argv[2])), watch=stop)
"""
CASES = {"startup": ("latent", 20), "startup_video": ("video", 20), "startup_alone": ("latent", 1)}


def _seconds(library: Path, victim: str, episodes: int) -> float:
    with tempfile.TemporaryDirectory() as empty:
        began = time.time()
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT, victim, str(episodes)],
            env=os.environ | {"PYTHONPATH": str(library), "TI_STORE": empty},
            capture_output=True, text=True, check=True,
        )  # fmt: skip
    return float(done.stdout) - began


def measure() -> Iterator[Row]:
    root = open_project().root
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", BASELINE, "lib"], cwd=root)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        sides = Path(folder, "lib"), root / "lib"
        for name, (victim, episodes) in CASES.items():
            # The sides take turns, and the first lap fills their caches.
            _, *laps = [[_seconds(x, victim, episodes) for x in sides] for _ in range(1 + REPEATS)]
            against = f"commit {BASELINE}; a rollout of {episodes} of `{victim}`'s episodes"
            yield Row(name, "cpu", *map(statistics.median, zip(*laps, strict=True)), "s", against)
