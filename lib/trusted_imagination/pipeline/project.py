"""The checkout that the working directory is in, and its validated params.yaml."""

from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field
from ruamel.yaml import YAML, YAMLError

from trusted_imagination.settings import Attack, Budget, Count, Seed, Settings, Task
from trusted_imagination.sim.tasks import STARTS


class Victims(Settings, frozen=True):
    planner: str


class Mpc(Settings, frozen=True):
    task: Task
    episodes: Annotated[Count, Field(le=STARTS)]
    epsilons: Annotated[list[Budget], Field(min_length=1)]
    candidates: Count
    max_steps: Count
    platform: str


class Tour(Settings, frozen=True):
    probe: Seed
    epsilon: Budget


class Params(Settings, frozen=True):
    seed: Seed
    confidence: Annotated[float, Field(gt=0, lt=1)]
    victims: Victims
    attack: Attack
    mpc: Mpc
    tour: Tour


class Project(NamedTuple):
    root: Path
    params: Params

    @property
    def store(self) -> Path:
        return self.root / "episodes"

    @property
    def probes(self) -> Path:
        return self.root / "data" / "probes.npz"

    @property
    def artifacts(self) -> Path:
        return self.root / "artifacts"

    @property
    def results(self) -> Path:
        return self.root / "results"


def open_project() -> Project:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (file := folder / "params.yaml").exists():
            try:
                return Project(folder, Params.checked(YAML(typ="safe", pure=True).load(file)))
            except (ValueError, YAMLError) as error:
                raise ValueError(f"{file}: {error}") from None
    raise FileNotFoundError(f"No params.yaml in or above {Path.cwd()}. Work inside a checkout.")
