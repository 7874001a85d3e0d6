"""Steps a second on one core: our scene against stock LIBERO, on the same actions."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import gmean

from benchmarks.rows import Row, timed
from trusted_imagination._runtime import workers
from trusted_imagination.sim import renderer
from trusted_imagination.sim.tasks import CAMERAS, MAX_STEPS, TASKS, Actions

CHUNK = 5
STEPS = 30  # timed in each task; stock takes minutes for a whole episode


def _actions(task: int) -> Actions:
    """The arm wanders down toward the objects."""
    draws = np.random.default_rng(task).uniform(-1, 1, (STEPS // CHUNK, 7))
    return (draws * [0.6, 0.6, 0.3, 0.2, 0.2, 0.2, 1] - [0, 0, 0.6, 0, 0, 0, 0]).repeat(CHUNK, 0)


def _rate(reset_seconds: float, stepping_seconds: float) -> float:
    """One reset is charged to every 520 steps, which is the kindest case for stock."""
    return MAX_STEPS / (reset_seconds + stepping_seconds / STEPS * MAX_STEPS)


def _ours(task: int) -> dict[str, float]:
    import mujoco

    from trusted_imagination.sim.scene import SUBSTEPS, open_scene

    scene, spent = open_scene(task), {"look": 0.0}

    def run() -> None:
        for chunk in _actions(task).reshape(-1, CHUNK, 7):
            for action in chunk:
                scene.step(action)
            spent["look"] += timed(scene.look)[0]

    scene.reset(0, 0)
    scene.look()  # compiles, and uploads the textures
    rate = _rate(timed(lambda: scene.reset(1, 0))[0], timed(run)[0])
    physics = timed(lambda: mujoco.mj_step(scene.model, scene.data, SUBSTEPS * CHUNK))[0]
    return {"ours": rate, "look": spent["look"] / (STEPS // CHUNK), "physics": physics / CHUNK}


def _stock(task: int) -> dict[str, float]:
    from trusted_imagination.sim import stock

    env = stock.open_env(task)
    env.step(stock.IDLE)  # compiles
    reset = timed(lambda: stock.begin(env, task, 1, 0))[0]
    rates = {}
    for name, frames_a_second in (("stock", 20), ("every_fifth", 20 / CHUNK)):
        env.set_init_state(stock.initial_states(task)[1])
        for camera in CAMERAS:
            env.env.modify_observable(f"{camera}_image", "sampling_rate", frames_a_second)
        seconds = timed(lambda: [env.step(action) for action in _actions(task)])[0]
        rates[name] = _rate(reset, seconds)
    env.close()
    return rates


def measure() -> Iterator[Row]:
    software = "llvmpipe" in workers.call(renderer.describe)
    name, device = ("sim_cpu", "cpu") if software else ("sim_gpu", "cuda")
    # In separate workers, because our scene turns off the asset cache that speeds stock's resets.
    ours, stock = (dict(workers.run(side, range(len(TASKS)))) for side in (_ours, _stock))
    tasks = [ours[task] | stock[task] for task in range(len(TASKS))]
    mean = {key: gmean([task[key] for task in tasks]) for key in tasks[0]}
    cores, unit = min(workers.available(), len(TASKS)), "steps/s a core"
    yield Row(name, device, mean["stock"], mean["ours"], unit, "stock LIBERO")
    yield Row(
        f"{name}_every_fifth",
        device,
        mean["every_fifth"],
        mean["ours"],
        unit,
        "stock LIBERO rendering every fifth step",
    )
    yield Row(
        f"{name}_floor",
        device,
        1 / mean["physics"],
        mean["ours"],
        unit,
        "bare mj_step, no controller or cameras",
    )
    # Each rate was measured with this many workers busy.
    yield Row(
        f"{name}_total",
        device,
        cores * mean["stock"],
        cores * mean["ours"],
        f"steps/s on {cores} cores",
        "stock LIBERO",
    )
    for index, task in enumerate(tasks):
        yield Row(f"{name}_task{index}", device, task["stock"], task["ours"], unit, "stock LIBERO")
    print(f"Both cameras take {1000 * mean['look']:.0f} ms a look.")
