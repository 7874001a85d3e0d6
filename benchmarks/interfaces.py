"""One stage's work from Python, as a notebook and through `dvc repro`, at two sizes.

Each run is a new process, in a copy of the checkout whose store is empty.
"""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from benchmarks.rows import Row, timed
from trusted_imagination.pipeline.project import open_project

TIMES = 10
INTERFACES = {
    "python": "trusted_imagination.pipeline.plain notebooks/measure/{}.ipynb --role planner",
    "notebook": "trusted_imagination.pipeline.execute notebooks/measure/{}.ipynb planner",
    "dvc": "dvc repro --force --single-item {}@planner",
}
# Each stage's parameters at so many times its size, and what it then does.
STAGES: dict[str, Any] = {
    "competence": lambda n: ({"competence": {"tasks": [*range(n)]}}, f"{20 * n} shipped episodes"),
    "convergence": lambda n: (
        {"probes": {"starts": n}, "convergence": {"steps": [1]}},
        f"{10 * n} probes, attacked for one step",
    ),
}


def _seconds(clone: Path, command: str, changes: dict[str, dict[str, Any]]) -> float:
    yaml, root = YAML(typ="safe"), open_project().root
    values = yaml.load(root / "params.yaml")
    for section, changed in changes.items():
        values[section] |= changed
    yaml.dump(values, clone / "params.yaml")
    shutil.rmtree(clone / "episodes", ignore_errors=True)
    shutil.copytree(root / "artifacts", clone / "artifacts", dirs_exist_ok=True)
    run = functools.partial(
        subprocess.run, [sys.executable, "-m", *command.split()], cwd=clone, check=True,
        env=os.environ | {"PYTHONPATH": str(root / "lib")}, capture_output=True,
    )  # fmt: skip
    return timed(run)[0]


def measure() -> Iterator[Row]:
    root = open_project().root
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["git", "clone", "--quiet", root, folder], check=True)
        shutil.copytree(root / "data", Path(folder, "data"))
        for stage, sized in STAGES.items():
            (usual, size), (large, larger) = sized(1), sized(TIMES)
            for interface, command in INTERFACES.items():
                short, long = (
                    _seconds(Path(folder), command.format(stage), each) for each in (usual, large)
                )
                against = f"{TIMES} times {short:.2g} s for {size}; ours is for {larger}"
                yield Row(f"stage_{stage}_{interface}", "cpu", TIMES * short, long, "s", against)
