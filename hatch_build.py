"""Put the probes in the wheel, from the bundled DVC remote, so that Git needs no second copy."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Probes(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":  # which reads the checkout
            # Importing the package would need its dependencies.
            find = runpy.run_path(f"{self.root}/lib/trusted_imagination/_runtime/bundled.py")
            stored = find["probes"](Path(self.root))
            build_data["force_include"][str(stored)] = "trusted_imagination/probes.npz"
