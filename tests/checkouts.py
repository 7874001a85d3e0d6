"""Copies of the checkout, for tests that run the pipeline."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from conftest import ROOT
from ruamel.yaml import YAML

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
    "scratch",
    "*.pdf",
]


def copy_checkout(folder):
    clone = shutil.copytree(ROOT, folder / "clone", ignore=shutil.ignore_patterns(*UNTRACKED))
    shutil.rmtree(clone / "episodes", ignore_errors=True)
    (clone / "results/paper.html").unlink(missing_ok=True)
    return clone


def run(*command, cwd, check=True, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"} | variables
    if (lib := Path(cwd) / "lib").exists():  # a copy runs its own code
        paths = [str(lib), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def stale(clone):
    return set(json.loads(run("dvc", "status", "--json", cwd=clone).stdout))


@contextlib.contextmanager
def edited(path, old, new):
    original = path.read_bytes()
    try:
        edit(path, old, new)
        yield
    finally:
        path.write_bytes(original)


def write_smoke(root, **changes):
    """Make `root` a checkout with tests/smoke.yaml, then `changes`, laid over its parameters."""

    def overlay(base, changes):
        if not isinstance(base, dict):
            return changes
        return base | {key: overlay(base.get(key), value) for key, value in changes.items()}

    yaml = YAML(typ="safe")
    small = overlay(yaml.load(ROOT / "params.yaml"), yaml.load(ROOT / "tests/smoke.yaml"))
    yaml.dump(overlay(small, changes), root / "params.yaml")
    shutil.copy(ROOT / "dvc.yaml", root)
    for folder in ("data", "notebooks"):
        (root / folder).symlink_to(ROOT / folder)
