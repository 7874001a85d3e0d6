"""Scripted demonstrations on fresh placements, never on the benchmark's starts."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Shaped
from tqdm import tqdm

from trusted_imagination import files, folders, workers
from trusted_imagination.sim.tasks import MAX_STEPS, Actions
from trusted_imagination.training import expert

if TYPE_CHECKING:
    from trusted_imagination.sim.scene import Scene

CHUNK = 5
# Each chunk is pushed off course by one of these, so that the data shows how to recover.
PUSHES = (0.0, 0.0, 0.1, 0.2, 0.35)
PUSH_SCALE = np.array([1, 1, 1, 0.15, 0.15, 0.15, 0])
FUMBLE_RATE = 0.02  # of chunks with the gripper reversed

Demonstration = dict[str, Shaped[np.ndarray, "look ..."]]


def demonstrate(task: int, seed: int) -> Demonstration:
    """One row a look: the view, the expert's chunk, the chunk executed, and the way left to go."""
    from trusted_imagination.sim.scene import open_scene

    scene, random = open_scene(task), np.random.default_rng([task, seed])
    scene.reset(None, seed)
    rows: list[dict[str, object]] = []
    ending = 2  # two more looks give the last chunk its future
    while ending >= 0 and len(rows) < MAX_STEPS // CHUNK:
        view, advice = scene.look(), expert.advise(scene)
        with scene.rehearsal():
            label = _follow_expert(scene)
        executed = label + random.choice(PUSHES) * PUSH_SCALE * random.normal(size=7)
        executed[:, 6] *= -1 if random.random() < FUMBLE_RATE else 1
        executed = executed.clip(-1, 1)
        success = any([scene.step(action) for action in executed])  # noqa: C419
        rows.append(
            view._asdict()
            | advice._asdict()
            | {"action": label, "executed": executed, "success": success}
        )
        if ending < 2 or success or advice.lost:
            ending -= 1
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def _follow_expert(scene: "Scene") -> Actions:
    actions = []
    for _ in range(CHUNK):
        actions.append(expert.advise(scene).action)
        scene.step(actions[-1])
    return np.array(actions)


def collect(task: int, seeds: Iterable[int]) -> list[Path]:
    """One cached file a seed. Only the missing ones are simulated."""
    if task not in expert.PLANS:
        raise ValueError(f"Task {task} has no scripted expert. Choose from {list(expert.PLANS)}.")
    code = files.code_hash(["training/expert.py", "training/demonstrations.py"])
    folder = folders.cache() / "demonstrations" / code
    paths = {seed: folder / f"task{task}-seed{seed}.npz" for seed in seeds}
    missing = [seed for seed, path in paths.items() if not path.exists()]
    finished = workers.run(functools.partial(demonstrate, task), missing)
    for seed, demonstration in tqdm(finished, "demonstrations", len(missing), disable=not missing):
        with files.replacing(paths[seed]) as file:
            np.savez_compressed(file, allow_pickle=False, **demonstration)
    return list(paths.values())
