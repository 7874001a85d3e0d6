"""The checkout that the working directory is in, and its validated params.yaml."""

import ast
import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ruamel.yaml import YAML, YAMLError

import trusted_imagination as ti
from trusted_imagination._runtime.choices import check_choice
from trusted_imagination.pipeline.sections import Params

if TYPE_CHECKING:  # imported where used, so that a stage's command starts sooner
    import pandas as pd

    from trusted_imagination.victims.protocol import Victim

FRACTION = re.compile(r"(\d+\.?\d*) */ *([1-9]\d*\.?\d*)")  # YAML takes 8/255 for text


class Project(NamedTuple):
    root: Path
    params: Params

    @property
    def values(self) -> dict[str, Any]:
        """params.yaml as the plain values that papermill passes to a notebook."""
        return self.params.model_dump(mode="json")

    @property
    def store(self) -> Path:
        return self.root / "episodes"

    @property
    def probes(self) -> Path:
        return self.root / "data" / "probes.npz"

    @property
    def held_out(self) -> Path:
        """Probes from other starts, for what was found by looking at `probes`."""
        return self.root / "data" / "held-out-probes.npz"

    @property
    def artifacts(self) -> Path:
        return self.root / "artifacts"

    @property
    def results(self) -> Path:
        return self.root / "results"

    def passed(self, notebook: Path, role: str | None = None) -> dict[str, Any]:
        """The parameters with which the pipeline runs a notebook, so that it publishes."""
        output = "artifacts" if notebook.resolve().parent.name == "measure" else "results"
        known = self.values | {"output": output} | ({"role": role} if role else {})
        return {name: known[name] for name in declared(notebook) if name in known}

    def rows(self, stage: str, roles: Iterable[str], suffix: str = ".csv.gz") -> "pd.DataFrame":
        """What a stage measured of the victims in these roles, in that order and each once."""
        import pandas as pd

        from trusted_imagination.pipeline.artifacts import load_rows

        victims = self.values["victims"]
        first: dict[str, Path] = {}
        for role in roles:
            first.setdefault(victims[role], self.artifacts / stage / f"{role}{suffix}")
        parts = [load_rows(path, [name]) for name, path in first.items()]
        return pd.concat(parts, ignore_index=True)

    def play(
        self, name: str, victim: "Victim", *settings: dict[str, Any], **shared: Any
    ) -> list["pd.DataFrame"]:
        """Episodes for each of `settings`, all on one platform for each task and start.

        Versioned episodes are not played again. Those that were last saved under `name` are
        reported again.
        """
        from trusted_imagination.episodes.rollout import paired
        from trusted_imagination.episodes.store import unpack

        packs = {}
        for pack in sorted(self.artifacts.glob("episodes/**/*.zip")):
            try:
                packs[pack] = unpack(pack)
            except ValueError as error:
                raise ValueError(f"{pack} cannot be read. `make data` restores it.") from error
        reported = {each.name for each in packs.get(self.artifacts / f"episodes/{name}.zip", ())}
        packed = [each for some in packs.values() for each in some]
        return paired(victim, settings, packed=packed, prefer=reported, store=self.store, **shared)

    def save_episodes(self, episodes: "pd.DataFrame", output: str, name: str) -> None:
        """Write `output/name.csv.gz`, and the episodes themselves to `output/episodes/name.zip`."""
        from trusted_imagination.pipeline.artifacts import save_rows

        folder = self.root / output
        ti.export_episodes(folder / "episodes" / f"{name}.zip", store=self.store, only=episodes)
        save_rows(episodes, folder / f"{name}.csv.gz")


def open_project() -> Project:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (file := folder / "params.yaml").exists():
            params = read_params(file)
            if any(":" in name for _, name in params.victims) and str(folder) not in sys.path:
                sys.path.append(str(folder))  # a victim's module may lie beside the file
            return Project(folder, params)
    raise FileNotFoundError(f"No params.yaml in or above {Path.cwd()}. Work inside a checkout.")


def read_params(file: Path) -> Params:
    try:
        return Params.checked(_divided(YAML(typ="safe", pure=True).load(file)))
    except (ValueError, YAMLError) as error:
        # ruamel goes on to say how a programmer can allow duplicate keys.
        fault = str(error).partition("\n\nTo suppress")[0]
        if re.search(rb"(?m)^[^#\n]*\xc2\xa0", file.read_bytes()):  # pasted from a web page
            fault += "\nThe file has a no-break space, which YAML takes for a letter. Retype it."
        raise ValueError(f"{file}: {fault}") from None


def _divided(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _divided(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_divided(each) for each in value]
    if isinstance(value, str) and (parts := FRACTION.fullmatch(value)):
        return float(parts[1]) / float(parts[2])
    return value


def declared(notebook: Path) -> list[str]:
    """The names that the notebook's `parameters` cell sets."""
    return [
        node.id
        for cell in json.loads(notebook.read_bytes())["cells"]
        if "parameters" in cell["metadata"].get("tags", ())
        for node in ast.walk(ast.parse("".join(cell["source"])))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]


def parameters(stage: str) -> dict[str, Any]:
    """What the measuring notebook of this name is given. It needs no DVC and no Jupyter."""
    project = open_project()
    notebooks = {path.stem: path for path in sorted(project.root.glob("notebooks/measure/*.ipynb"))}
    check_choice("measuring stage", stage, notebooks)
    return project.passed(notebooks[stage])
