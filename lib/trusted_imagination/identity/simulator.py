"""Name the simulator by what it does, so that an edit that changes nothing keeps every result.

`simulator.json` holds the name, the sources that it was given to, and what they did on fixed
inputs. Other sources are run on those inputs, once, and keep the name if they do the same.
`python -m trusted_imagination.identity.simulator` updates the file, which spares users that run.
"""

import functools
import json
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from trusted_imagination._runtime import files, folders, workers
from trusted_imagination.sim import tasks

RELEASED = "442d25a54ec57d42"  # the behaviour of version 0.1.0
REFERENCE = Path(__file__).with_suffix(".json")
PACKAGES = ("mujoco", "robosuite", "hf-libero")
STATE_TOLERANCE = 1e-6
SAME_RENDERER, OTHER_RENDERER = 0.02, 2.0  # grey levels, in the mean of a block of pixels
BLOCKS = 4  # along each side of a frame

Case = tuple[int, int | None, int, int]  # task, start (none: a fresh placement), seed, frame size
CASES: list[Case] = [(task, 49 * task // 9, task % 3, tasks.IMAGE_SIZE) for task in range(10)]
CASES += [(2, None, 1, tasks.IMAGE_SIZE), (5, 7, 0, 64)]

Readings = dict[str, Any]


def fingerprint() -> str:
    """A name for the physics, starts, observations, instructions and success test of `sim/`."""
    reference = json.loads(REFERENCE.read_text())
    sources = _sources(reference)
    if all(reference[key] == value for key, value in sources.items()):
        return str(reference["name"])
    return _name(_cached_readings(sources, reference), reference)


def refresh() -> None:
    """Record today's sources in the reference. The name is kept only if the behaviour is."""
    reference = json.loads(REFERENCE.read_text())
    sources = _sources(reference)
    readings = _cached_readings(sources, reference)
    if (name := _name(readings, reference)) != reference["name"]:
        reference = reference | readings | {"name": name}
    lines = (f"{json.dumps(key)}: {json.dumps(x)}" for key, x in (reference | sources).items())
    with files.replacing(REFERENCE) as file:
        file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def _sources(reference: Readings) -> dict[str, str]:
    paths = tuple(sorted(Path(tasks.__file__).parent.rglob("*.py")))
    sources = {"sources": _code(paths, files.digest(path.read_bytes() for path in paths))}
    for package in PACKAGES:
        try:
            sources[package] = metadata.version(package)
        except metadata.PackageNotFoundError:  # stored results are still read without it
            sources[package] = reference[package]
    return sources


@functools.cache
def _code(paths: tuple[Path, ...], content: str) -> str:
    return files.code_hash(map(str, paths))


def _name(readings: Readings, reference: Readings) -> str:
    grey = SAME_RENDERER if readings["renderer"] == reference["renderer"] else OTHER_RENDERER
    values = {key: value for key, value in readings.items() if key != "renderer"}

    def agrees(key: str) -> bool:
        new, old = values[key], reference.get(key, [])
        if isinstance(new, str) or np.shape(new) != np.shape(old):
            return bool(new == old)
        tolerance = grey if key.startswith("pixels") else STATE_TOLERANCE
        return np.allclose(new, old, rtol=0, atol=tolerance)

    same = all(map(agrees, values))
    return str(reference["name"]) if same else files.digest([json.dumps(values, sort_keys=True)])


def _cached_readings(sources: dict[str, str], reference: Readings) -> Readings:
    from trusted_imagination.sim import assets

    inputs = [*sources.values(), files.code_hash([__file__]), assets.digest()]
    cached = folders.cache() / "simulator-readings" / f"{files.digest(inputs)}.json"
    if not cached.exists():
        with workers.kept():  # a new worker: one kept from earlier may hold older code
            readings = workers.call(functools.partial(_read, CASES, reference["solution"]))
        with files.replacing(cached) as file:
            file.write(json.dumps(readings).encode())
    return dict(json.loads(cached.read_text()))


def _read(cases: list[Case], solution: dict[str, Any]) -> Readings:
    """In a worker: a few steps in each case, then actions that are known to solve a task."""
    from trusted_imagination.sim import renderer
    from trusted_imagination.sim.scene import open_scene

    readings: Readings = {"renderer": renderer.describe()}
    for task, start, seed, size in sorted(cases, key=lambda case: case[0]):
        scene, case = open_scene(task, size), f"task {task}, start {start}"
        scene.reset(start, seed)
        state = [scene.look().proprio, scene.data.xpos.mean(axis=0)]  # fixtures have no joints
        for action in 1.2 * np.sin(np.arange(28) + task).reshape(4, 7):  # some beyond the limits
            state.append(np.array([scene.step(action)]))
            workers.beat()
        view = scene.look()
        state += [scene.state, scene.joints, view.proprio, np.array(view.pixels.shape)]
        readings[f"instruction, {case}"] = tasks.instruction(task)
        readings[f"state, {case}"] = _rounded(np.concatenate(state), 8)
        readings[f"pixels, {case}"] = _rounded(_block_means(view.pixels), 3)
    scene = open_scene(solution["task"])
    scene.reset(solution["start"], solution["seed"])
    actions = np.array(solution["levels"]) / tasks.ACTION_LEVELS
    return readings | {"success": [int(scene.step(action)) for action in actions]}


def _block_means(pixels: tasks.Pixels) -> Float[np.ndarray, " mean"]:
    """Each block's colour, and each frame's contrast between neighbours, which a blur lowers."""
    views, height, width, _ = pixels.shape
    blocks = pixels.reshape(views, BLOCKS, height // BLOCKS, BLOCKS, width // BLOCKS, -1)
    contrast = np.abs(np.diff(pixels.astype(float), axis=2)).mean(axis=(1, 2, 3))
    return np.append(blocks.mean(axis=(2, 4)), contrast)


def _rounded(values: Float[np.ndarray, " n"], digits: int) -> list[float]:
    return list(map(float, values.round(digits) + 0.0))  # adding zero turns -0.0 into 0.0


if __name__ == "__main__":
    refresh()
    print(fingerprint())
