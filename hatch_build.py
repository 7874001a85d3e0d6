"""Put the probes in the wheel, from the bundled DVC remote, so that Git needs no second copy."""

import json
import re
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Probes(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":  # which reads the checkout's data/
            folder = re.findall(r"md5: (\w+\.dir)", Path(self.root, "data.dvc").read_text())[0]
            listing = json.loads(self.stored(folder).read_bytes())
            (probes,) = (each["md5"] for each in listing if each["relpath"] == "probes.npz")
            build_data["force_include"][str(self.stored(probes))] = "trusted_imagination/probes.npz"

    def stored(self, md5: str) -> Path:
        path = Path(self.root, ".dvc/store/files/md5", md5[:2], md5[2:])
        if not path.exists():
            raise FileNotFoundError(f"{path} is missing. Run `dvc push`, then build again.")
        return path
