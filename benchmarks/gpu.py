"""The GPU's tests and benchmarks in 8 minutes. A part that fails or overruns costs no other."""

import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

import torch

# Each part's arguments to Python, and its seconds. A part passes on what it leaves.
PARTS = {
    "tests": (["-m", "pytest", "-m", "gpu", "tests/test_planning.py"], 45),
    "simulator": (["-m", "benchmarks", "simulator"], 75),
    "attack": (["-m", "benchmarks", "attack"], 80),
    "table8": (["-m", "benchmarks", "table8"], 160),
    "lingbot": (["-m", "benchmarks", "lingbot"], 110),
}


def run(parts: Mapping[str, tuple[Sequence[str], float]]) -> dict[str, str]:
    """How each part ended."""
    deadline, ends = time.monotonic(), {}
    for name, (arguments, share) in parts.items():
        deadline += share
        try:
            done = subprocess.run([sys.executable, *arguments], timeout=deadline - time.monotonic())
            ends[name] = "failed" if done.returncode else "done"
        except subprocess.TimeoutExpired:
            ends[name] = "out of time"
    return ends


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("error: torch finds no GPU here. `make bench` measures the CPU's rows.")
    ends = run(PARTS)
    print(*(f"{name}: {end}" for name, end in ends.items()), sep="\n")
    sys.exit(any(end != "done" for end in ends.values()))
