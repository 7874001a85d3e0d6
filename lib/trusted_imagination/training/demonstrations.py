"""Scripted demonstrations on fresh placements, never on the benchmark's starts."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import safetensors.numpy
from jaxtyping import Shaped
from tqdm import tqdm

from trusted_imagination._runtime import files, folders
from trusted_imagination._runtime.workers import run
from trusted_imagination.sim.tasks import MAX_STEPS, Actions
from trusted_imagination.training.expert import advise
from trusted_imagination.training.plans import LESSONS, Lesson

if TYPE_CHECKING:
    from trusted_imagination.sim.scene import Scene

CHUNK = 5
FIRST_SEED = 1000  # lower seeds are kept for validation
# Each chunk is pushed off course by one of these, so that the data shows how to recover.
PUSHES = (0.0, 0.0, 0.0, 0.1, 0.2, 0.3)
PUSH_SCALE = np.array([1, 1, 1, 0.15, 0.15, 0.15, 0])
FUMBLE_RATE = 0.01  # of chunks with the gripper reversed
LOOKS_AFTER = 3  # they give the last chunk its future
PATIENCE, PROGRESS = 20, 0.01  # decisions, and metres that they must gain or end the episode
SOURCES = ("demonstrations", "expert", "plans", "skills", "steering")

Demonstration = dict[str, Shaped[np.ndarray, "look ..."]]


class Chunk(NamedTuple):
    action: Actions  # the expert's own, in closed loop
    executed: Actions
    success: bool


def follow(scene: "Scene", lesson: Lesson) -> Chunk:
    """Let the expert act for one chunk."""
    actions, success = np.empty((CHUNK, 7)), False
    for action in actions:
        action[:] = advise(scene, lesson).action
        success |= scene.step(action)
    return Chunk(actions, actions, success)


def disturb(scene: "Scene", lesson: Lesson, random: np.random.Generator) -> Chunk:
    """Act for one chunk, perhaps pushed off course or with the gripper reversed."""
    push = random.choice(PUSHES) * PUSH_SCALE * random.normal(size=7)
    fumble = random.random() < FUMBLE_RATE
    if not push.any() and not fumble:
        return follow(scene, lesson)
    with scene.rehearsal():
        label = follow(scene, lesson).action
    executed = (label + push).clip(-1, 1)
    executed[:, 6] *= -1 if fumble else 1
    return Chunk(label, executed, any([scene.step(action) for action in executed]))  # noqa: C419


def begin(instruction: str, seed: int) -> tuple["Scene", Lesson, np.random.Generator]:
    """In a worker: a fresh placement for this instruction, and the source of its pushes."""
    from trusted_imagination.sim.scene import open_scene

    lesson = LESSONS[instruction]
    scene = open_scene(lesson.task)
    scene.reset(None, seed)
    return scene, lesson, np.random.default_rng([list(LESSONS).index(instruction), seed])


def demonstrate(instruction: str, seed: int) -> Demonstration:
    """One row an observation. `success` is about the chunk that follows it, and stays true."""
    scene, lesson, random = begin(instruction, seed)
    rows: list[dict[str, object]] = []
    last, least, success, ended = PATIENCE, np.inf, False, False
    while len(rows) <= last and len(rows) < MAX_STEPS // CHUNK + LOOKS_AFTER:
        view, advice = scene.look(), advise(scene, lesson)
        chunk = disturb(scene, lesson, random)
        success |= chunk.success
        if not ended and (success or advice.lost):
            last, ended = len(rows) + LOOKS_AFTER, True
        elif not ended and advice.remaining < least - PROGRESS:
            last, least = len(rows) + PATIENCE, advice.remaining
        rows.append(view._asdict() | advice._asdict() | chunk._asdict() | {"success": success})
    columns = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return {k: v.astype(np.float32) if v.dtype == float else v for k, v in columns.items()}


class _Job(NamedTuple):
    task: int
    instruction: str
    seed: int
    path: Path


def _write(job: _Job) -> None:
    content = safetensors.numpy.save(demonstrate(job.instruction, job.seed))
    with files.replacing(job.path) as file:
        file.write(content)


def collect(counts: Mapping[str, int], workers: int | None = None) -> dict[str, list[Path]]:
    """So many cached demonstrations of each instruction. Only the missing ones are simulated."""
    code = files.code_hash(f"training/{name}.py" for name in SOURCES)
    folder, jobs = folders.cache() / "demonstrations" / code, []
    for text, count in counts.items():
        if text not in LESSONS:
            raise ValueError(f"No scripted expert knows {text!r}. Choose from {list(LESSONS)}.")
        if count < 0:
            raise ValueError(f"Cannot collect {count} demonstrations of {text!r}.")
        for seed in range(FIRST_SEED, FIRST_SEED + count):
            path = folder / f"{files.digest([text])}-{seed}.safetensors"
            jobs.append(_Job(LESSONS[text].task, text, seed, path))
    missing = sorted(job for job in jobs if not job.path.exists())
    finished = run(_write, missing, workers=workers, group=lambda job: job.task)
    for _ in tqdm(finished, "demonstrations", len(missing), disable=not missing):
        pass
    return {text: [job.path for job in jobs if job.instruction == text] for text in counts}
