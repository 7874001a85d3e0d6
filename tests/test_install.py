"""Installed outside the checkout. Each new environment borrows only third-party packages."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conftest import ROOT

# A clone has no data/, so the wheel's probes must come from the bundled remote.
CLONED = ("lib", ".dvc/store", "data.dvc", "hatch_build.py", "pyproject.toml", "README.md")
CLONED += (".gitignore",)
USE = """
import sys
import trusted_imagination as ti

assert ti.__file__.startswith(sys.prefix), ti.__file__
victims = [ti.load_victim(name, device="cpu") for name in ("latent", "video", "token")]
few = ti.read_observations(victims[2], count=2)
episode = {"starts": 0, "condition": "random", "max_steps": 5, "store": "episodes"}
report = ti.audit(victims[2], few, tests="detection", attack={"steps": 1}, closed_loop=episode)
assert report.rows["closed_loop"].steps.tolist() == [5]
report.save("audit")
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def install_and_use(source, home):
    venv.create(home / "env", symlinks=True)
    python = home / "env/bin/python"
    # A path's own .pth files are not read, so the editable install stays out of sight.
    packages = Path(sysconfig.get_path("purelib", vars={"base": home / "env"}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = (
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--no-compile",
        "--ignore-installed",
    )
    run(python, "-m", "pip", "install", *options, source, cwd=home)
    run(python, "-c", USE, cwd=home)
    return (home / "audit/index.html").read_text()


def test_a_wheel_and_a_git_url_load_audit_and_roll_out(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    clone = tmp_path / "clone"
    clone.mkdir()
    for name in CLONED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, clone / name)
    author = "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=0"
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        run("git", *command, cwd=clone)
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=clone)

    sources = next(tmp_path.glob("*.whl")), f"git+{clone.as_uri()}"
    with ThreadPoolExecutor() as pool:
        wheel, git = pool.map(install_and_use, sources, [tmp_path / "wheel", tmp_path / "git"])
    assert wheel == git and "Successes in LIBERO-10: 0/1 random" in wheel
