"""Find the probes in a checkout's DVC remote, which Git tracks. hatch_build.py runs this file."""

import json
import re
from pathlib import Path


def probes(root: Path) -> Path:
    def stored(md5: str) -> Path:
        if not (path := root / ".dvc/store/files/md5" / md5[:2] / md5[2:]).exists():
            raise FileNotFoundError(f"{path} is missing. Restore it with Git, or run `dvc push`.")
        return path

    (folder,) = re.findall(r"md5: (\w+\.dir)", (root / "data.dvc").read_text())
    listing = json.loads(stored(folder).read_bytes())
    return stored({each["relpath"]: each["md5"] for each in listing}["probes.npz"])
