"""Measure every item of the paper afresh, into an empty store. It takes a GPU."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from benchmarks.rows import Row, timed
from trusted_imagination._runtime import workers
from trusted_imagination.pipeline import plain
from trusted_imagination.pipeline.project import open_project
from trusted_imagination.pipeline.stages import Stage, read_stages

LIMIT = 600  # seconds
ITEMS = ("figure", "table", "section")  # how the stages of the paper's items are named


def paper_stages(stages: Sequence[Stage]) -> list[Stage]:
    """The measuring stages that those items read, in the order that they must run."""
    read: set[str] = set()
    needed = []
    for stage in reversed(stages):
        if stage.name.startswith(ITEMS) or read & set(stage.outs):
            read |= set(stage.deps)
            needed.append(stage)
    return [stage for stage in reversed(needed) if stage.minutes]


def measure() -> Iterator[Row]:
    if not torch.cuda.is_available():
        return
    root = open_project().root
    with tempfile.TemporaryDirectory() as empty, contextlib.chdir(empty), workers.kept():
        shutil.copy(root / "params.yaml", empty)
        Path("data").symlink_to(root / "data")
        seconds = {
            stage.name: timed(lambda stage=stage: plain.run(root / stage.notebook))[0]
            for stage in paper_stages(read_stages(root))
        }
    parts = ", ".join(f"{name} {each:.0f}" for name, each in seconds.items())
    yield Row("paper_gpu", "cuda", LIMIT, sum(seconds.values()), "s", f"the limit; {parts}")
