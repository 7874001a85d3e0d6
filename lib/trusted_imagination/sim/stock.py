"""Stock LIBERO, opened without touching the user's own configuration.

Import this in a worker process only: it settles the renderer and LIBERO's paths for good.
"""

import contextlib
import functools
import importlib
import io
import logging
import os
import pickle
import sys
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from filelock import FileLock
from jaxtyping import Float

from trusted_imagination._runtime import files, folders
from trusted_imagination.sim import assets, renderer
from trusted_imagination.sim.tasks import CAMERAS, IMAGE_SIZE, SETTLING_STEPS, TASKS, Pixels

IDLE = np.zeros(7)


@functools.cache
def libero() -> Any:
    """The `libero.libero` module, set up to render headless and to find our assets."""
    renderer.describe()  # fails clearly, where robosuite's import would not
    config = folders.cache() / "libero" / files.digest([sys.prefix, sys.version])
    config.mkdir(parents=True, exist_ok=True)
    os.environ["LIBERO_CONFIG_PATH"] = str(config)
    logging.getLogger("robosuite_logs").disabled = True
    # LIBERO prompts if it sees a terminal. robosuite opens /tmp/robosuite.log, which on a
    # shared machine belongs to whoever came first.
    with (
        contextlib.redirect_stdout(io.StringIO()),
        mock.patch("logging.FileHandler", lambda _: logging.NullHandler()),
    ):
        with FileLock(config / "lock"):  # the first import writes a file that the others read
            package: Any = importlib.import_module("libero.libero")
        package._assets_path_cache = str(assets.locate())
        importlib.import_module("libero.libero.envs")
    return package


def _task_file(folder: str, task: int, suffix: str) -> Path:
    return Path(libero().__file__).parent / folder / "libero_10" / f"{TASKS[task]}{suffix}"


def open_env(task: int, **options: Any) -> Any:
    """LIBERO's `ControlEnv`. Its defaults are those of `OffScreenRenderEnv`."""
    return libero().envs.env_wrapper.ControlEnv(
        str(_task_file("bddl_files", task, ".bddl")),
        camera_heights=IMAGE_SIZE,
        camera_widths=IMAGE_SIZE,
        **options,
    )


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in {
            ("numpy.core.multiarray", "_reconstruct"),
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("_codecs", "encode"),
        }:
            raise pickle.UnpicklingError(f"LIBERO's start file holds {module}.{name}.")
        return super().find_class(module, name)


@functools.cache
def initial_states(task: int) -> Float[np.ndarray, "50 state"]:
    """The benchmark's starts. The file is torch's, but a simulator need not load torch."""
    with zipfile.ZipFile(_task_file("init_files", task, ".pruned_init")) as archive:
        return np.asarray(_ArraysOnly(archive.open("archive/data.pkl")).load())


def begin(env: Any, task: int, start: int, seed: int) -> dict[str, Any]:
    """LIBERO's evaluation protocol up to the policy's first observation."""
    # Each hard reset appends the joint samplers again, which shifts the draws that place the
    # fixtures. Keep one set, as a newly opened environment has.
    samplers = env.env.object_property_initializers
    samplers[:] = {(type(s), s.name): s for s in samplers}.values()
    env.seed(scene_seed(task, start, seed))
    env.reset()
    env.set_init_state(initial_states(task)[start])
    for _ in range(SETTLING_STEPS):
        observation, *_ = env.step(IDLE)
    return dict(observation)


def scene_seed(task: int, start: int | None, seed: int) -> int:
    """Fresh placements (no start) draw from a stream that no benchmark start shares."""
    stream = 0 if start is None else start + 1
    return int(np.random.SeedSequence([task, stream, seed]).generate_state(1)[0])


def pixels(observation: dict[str, Any]) -> Pixels:
    return np.stack([observation[f"{camera}_image"][::-1] for camera in CAMERAS])
