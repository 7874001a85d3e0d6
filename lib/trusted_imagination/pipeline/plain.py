"""Run notebooks in plain Python, on a host that has no DVC or Jupyter. They share workers."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

from trusted_imagination._runtime import workers
from trusted_imagination._runtime.choices import check_choice
from trusted_imagination.pipeline.commands import run_command
from trusted_imagination.pipeline.project import open_project
from trusted_imagination.pipeline.stages import read_stages


def run(notebook: Path, **parameters: Any) -> dict[str, Any]:
    """Execute the code cells, with `parameters` in place of theirs, and return what they define."""
    names: dict[str, Any] = {"__name__": "__main__"}
    for index, cell in enumerate(json.loads(notebook.read_bytes())["cells"]):
        if cell["cell_type"] == "code":
            exec(compile("".join(cell["source"]), f"{notebook}, cell {index}", "exec"), names)
            if "parameters" in cell["metadata"].get("tags", ()):
                for name in parameters:
                    check_choice("parameter", name, names)
                names |= parameters
    return names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="+", type=Path)
    parser.add_argument("--role", help="measure this victim alone, where each has a stage")
    options = parser.parse_args()
    project = open_project()
    stages, runs = read_stages(project.root), []
    for notebook in options.notebooks:
        own = [each for each in stages if notebook.samefile(project.root / each.notebook)]
        roles = [each.role for each in own if each.role]
        if options.role and roles:
            check_choice(f"role that {notebook} measures", options.role, roles)
            roles = [options.role]
        runs += [(notebook, role) for role in roles or [""]]
    with workers.kept():
        for notebook, role in runs:
            began = time.perf_counter()
            run(notebook, **project.passed(notebook, role))
            print(f"{notebook} {role}".strip(), f"{time.perf_counter() - began:.0f} s", flush=True)


if __name__ == "__main__":
    run_command(main)
