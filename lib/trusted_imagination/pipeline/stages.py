"""The stages of dvc.yaml, in the order of that file."""

from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML


class Stage(NamedTuple):
    name: str
    notebook: Path  # from the root
    deps: list[str]
    params: list[str]
    outs: list[str]
    part: str | None  # of the HTML paper; only result stages have one
    minutes: float | None  # what a measuring stage costs on 2 cores

    @property
    def cost(self) -> str:
        if self.minutes is None:
            return "seconds"
        if self.minutes <= 1:
            return "a minute"
        return (
            f"{self.minutes:.0f} minutes"
            if self.minutes < 120
            else f"{self.minutes / 60:.0f} hours"
        )

    @property
    def executed(self) -> Path:
        """Where its notebook is kept with the outputs."""
        folder = "measure" if self.notebook.parent.name == "measure" else ""
        return Path("results/notebooks", folder, self.notebook.name)


def read_stages(root: Path) -> list[Stage]:
    declared = YAML(typ="safe", pure=True).load(root / "dvc.yaml")["stages"]
    return [_stage(name, fields) for name, fields in declared.items()]


def _stage(name: str, fields: dict[str, Any]) -> Stage:
    meta = fields.get("meta", {})
    return Stage(
        name,
        notebook=Path(fields["cmd"].split()[-1]),
        deps=fields["deps"],
        params=fields.get("params", []),
        outs=[out if isinstance(out, str) else next(iter(out)) for out in fields.get("outs", [])],
        part=meta.get("part"),
        minutes=meta.get("minutes"),
    )
