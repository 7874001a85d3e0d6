"""Which commit, and which machine, a measurement comes from."""

import datetime
import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

from trusted_imagination._runtime.files import PACKAGE


def commit() -> str:
    """The checkout's commit, ending in `-dirty` if its code or notebooks have been edited.

    `TI_COMMIT` names it for a copy without Git. An installed package gives its version.
    """
    root = PACKAGE.parent.parent
    if named := os.environ.get("TI_COMMIT"):
        return named
    if not (root / ".git").exists():
        return f"version {version('trusted-imagination')}"

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", "-C", root, *arguments], text=True).strip()

    try:
        edited = git("status", "--porcelain", "--", "lib", "notebooks/measure")
        return git("rev-parse", "--short=12", "HEAD") + ("-dirty" if edited else "")
    except (OSError, subprocess.CalledProcessError):  # no Git here, or no commit yet
        return "unknown"


def machine() -> dict[str, str]:
    """What may change the last bits of a result. It is recorded, but not part of any key."""
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return {
        "date": datetime.datetime.now(datetime.UTC).date().isoformat(),
        "processor": " / ".join(cpu.get(key, "?") for key in ("model name", "cpu family", "model")),
        "python": platform.python_version(),
        "torch": version("torch"),
    }
