"""Copies of the checkout, for tests that run the pipeline."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from conftest import ROOT

from trusted_imagination.pipeline.stages import read_stages

STAGES = read_stages(ROOT)
RESULTS = [stage for stage in STAGES if stage.part]
MEASURING = [stage for stage in STAGES if stage.notebook.parent.name == "measure"]
UNTRACKED = [
    ".venv",
    ".git",
    ".*_cache",
    "__pycache__",
    "cache",
    "tmp",
    "demo",
    "data",
    "artifacts",
    "paper.html",
    "*.pdf",
]


def copy_checkout(folder):
    return shutil.copytree(ROOT, folder / "clone", ignore=shutil.ignore_patterns(*UNTRACKED))


def run(*command, cwd, check=True, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path} | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))
