"""Record what the code does, in the files that the measuring stages depend on.

Each public function is a stage of fingerprints/dvc.yaml. Those that need torch import it.
"""

import argparse
import json
import operator
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trusted_imagination._runtime import files
from trusted_imagination.identity import values
from trusted_imagination.identity.simulator import fingerprint as simulator_name
from trusted_imagination.pipeline.commands import run_command
from trusted_imagination.pipeline.project import open_project
from trusted_imagination.pipeline.sections import Params

Agree = Callable[[Any, Any], bool]


def notebooks(folder: Path, _: Params) -> None:
    from trusted_imagination.pipeline.tiny_run import summaries

    found = summaries(folder.parent)
    for name, summary in found.items():
        _write(folder / "notebooks" / f"{name}.json", summary)
    _remove_others(folder / "notebooks", set(found))


def attack(folder: Path, params: Params) -> None:
    """The notebooks' tiny run has its own settings, which may take other branches."""
    from trusted_imagination.pipeline.tiny_run import attacked

    first = _read(folder / "attack-first-seen.json")
    chosen = str(params.attack.model_dump(exclude_unset=True))
    _write_changed(folder / "attack.json", {chosen: attacked(params.attack)}, first)
    _write(folder / "attack-first-seen.json", first)


def simulator(folder: Path, _: Params) -> None:
    _write(folder / "simulator.json", {"name": simulator_name()})


def demonstrations(folder: Path, _: Params) -> None:
    """By value, since running the expert would cost as much as the one stage that uses it."""
    from trusted_imagination.training.demonstrations import demonstrate

    _write(folder / "demonstrations.json", {"expert": values.digest(demonstrate).held})


def outside(folder: Path, params: Params) -> None:
    """It runs at every `dvc repro`. A change in its file has `victims` run."""
    from trusted_imagination.pipeline import victim_fingerprints as each

    first = _read(folder / "victims" / "first-seen.json")
    found: each.Fingerprints = {}
    for role, named in each.used(params).items():
        found |= each.fingerprints(role, [x for x in named if each.is_outside(x[0])], first) or {}
    _write_unless_agreed(folder / "outside.json", found, each.agree)


def victims(folder: Path, params: Params) -> None:
    from trusted_imagination.pipeline import victim_fingerprints as each

    used, first = each.used(params), _read(folder / "victims" / "first-seen.json")
    # First, so that a victim which fails to load is still checked again.
    recheck = any(each.is_outside(name) for named in used.values() for name, _ in named)
    with files.replacing(folder / "recheck.yaml") as file:
        file.write(b"recheck: [victims]\n" if recheck else b"recheck: []\n")
    for role, named in used.items():
        path = folder / "victims" / f"{role}.json"
        if (found := each.fingerprints(role, named, first)) is None:
            _write(path, _read(path))
        else:
            _write_changed(path, found, first, each.agree)
    _write(folder / "victims" / "first-seen.json", first)
    _remove_others(folder / "victims", {*used, "first-seen"})


def _write_changed(
    path: Path, now: Mapping[str, Any], first: dict[str, Any], agree: Agree = operator.eq
) -> None:
    """Write those that differ from how they were `first` seen, and add the new ones to that.

    Choosing another victim or setting so leaves the file alone: params.yaml tells DVC of that.
    `dvc commit` can then accept what another host has measured with the new choice.
    """
    changed = {name: x for name, x in now.items() if not agree(first.setdefault(name, x), x)}
    _write_unless_agreed(path, changed, agree)


def _write_unless_agreed(path: Path, new: Mapping[str, Any], agree: Agree) -> None:
    old = _read(path)
    if not (path.exists() and old.keys() == new.keys() and all(agree(old[x], new[x]) for x in new)):
        _write(path, new)


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except ValueError:
        raise ValueError(f"{path} is damaged. Restore it from Git.") from None


def _write(path: Path, content: Mapping[str, Any]) -> None:
    with files.replacing(path) as file:
        file.write(f"{json.dumps(content, indent=1, sort_keys=True)}\n".encode())


def _remove_others(folder: Path, kept: set[str]) -> None:
    for path in folder.glob("*.json"):
        if path.stem not in kept:
            path.unlink()


def main() -> None:
    stages = {
        x.__name__: x for x in (notebooks, attack, simulator, demonstrations, outside, victims)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="+", choices=stages)
    names, project = parser.parse_args().stages, open_project()
    for name in names:
        stages[name](project.root / "fingerprints", project.params)


if __name__ == "__main__":
    run_command(main)
