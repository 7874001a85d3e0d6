"""The stages of dvc.yaml, in the order of that file. It needs no DVC, which a host may lack."""

import functools
import json
import operator
import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML


class Stage(NamedTuple):
    name: str  # as DVC addresses it: `mpc`, or `corruption@planner`
    notebook: Path  # from the root
    role: str | None  # of a stage that runs once a victim
    deps: list[str]
    params: list[str]
    outs: list[str]  # metrics too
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
        stem = "_".join(filter(None, [self.notebook.stem, self.role]))
        return "results" / self.notebook.with_stem(stem)

    def reads(self, other: "Stage") -> bool:
        return any(Path(out).is_relative_to(dep) for out in other.outs for dep in self.deps)


def upstream(stages: Sequence[Stage], asked: Container[Stage]) -> list[Stage]:
    """The `asked` stages and all that they read, in the order that they must run."""
    needed: list[Stage] = []
    for stage in reversed(stages):
        if stage in asked or any(later.reads(stage) for later in needed):
            needed.append(stage)
    return needed[::-1]


def read_stages(root: Path) -> list[Stage]:
    """Those that run a notebook."""
    yaml = YAML(typ="safe", pure=True)
    params = yaml.load(root / "params.yaml")
    stages: list[Stage] = []
    for name, fields in yaml.load(root / "dvc.yaml")["stages"].items():
        if "foreach" in fields:
            stages += _each(name, fields, params)
        else:
            stages += _stage(name, None, fields)
    return stages


def _each(name: str, fields: dict[str, Any], params: dict[str, Any]) -> Iterator[Stage]:
    roles = fields["foreach"]
    if isinstance(roles, str):  # such as ${probes.victims}
        roles = functools.reduce(operator.getitem, roles[2:-1].split("."), params)
    for role in roles:
        text = json.dumps(fields["do"]).replace("${key}", role)
        text = text.replace("${item}", roles[role] if isinstance(roles, dict) else role)
        yield from _stage(f"{name}@{role}", role, json.loads(text))


def _stage(name: str, role: str | None, fields: dict[str, Any]) -> Iterator[Stage]:
    meta, outs = fields.get("meta", {}), fields.get("outs", []) + fields.get("metrics", [])
    if notebook := re.search(r"\S+\.ipynb", str(fields.get("cmd"))):
        yield Stage(
            name,
            Path(notebook[0]),
            role,
            deps=fields.get("deps", []),
            params=fields.get("params", []),
            outs=[out if isinstance(out, str) else next(iter(out)) for out in outs],
            part=meta.get("part"),
            minutes=meta.get("minutes"),
        )
