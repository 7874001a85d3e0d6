"""Measure every item of the paper afresh, into an empty store. It takes a GPU."""

import contextlib
import functools
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from benchmarks.rows import Row, timed
from trusted_imagination._runtime import workers
from trusted_imagination.pipeline import plain
from trusted_imagination.pipeline.project import open_project
from trusted_imagination.pipeline.stages import Stage, read_stages, upstream

LIMIT = 600  # seconds
ITEMS = ("figure", "table", "section")  # how the stages of the paper's items are named


def paper_stages(stages: Sequence[Stage]) -> list[Stage]:
    """The measuring stages that those items read, in the order that they must run."""
    items = [stage for stage in stages if stage.name.startswith(ITEMS)]
    return [stage for stage in upstream(stages, items) if stage.minutes]


def measure() -> Iterator[Row]:
    if not torch.cuda.is_available():
        return
    root = open_project().root
    with tempfile.TemporaryDirectory() as empty, contextlib.chdir(empty), workers.kept():
        shutil.copy(root / "params.yaml", empty)
        Path("data").symlink_to(root / "data")
        seconds = {}
        for stage in paper_stages(read_stages(root)):
            notebook = root / stage.notebook
            passed = open_project().passed(notebook, stage.role)
            seconds[stage.name] = timed(functools.partial(plain.run, notebook, **passed))[0]
    parts = ", ".join(f"{name} {each:.0f}" for name, each in seconds.items())
    yield Row("paper_gpu", "cuda", LIMIT, sum(seconds.values()), "s", f"the limit; {parts}")
