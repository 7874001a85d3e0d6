"""One LIBERO-10 task with stock physics, pixels and success test, less the repeated work."""

import contextlib
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np
from jaxtyping import Float

from trusted_imagination.sim import stock, textures
from trusted_imagination.sim.controller import JOINTS, Controller
from trusted_imagination.sim.tasks import IMAGE_SIZE, SETTLING_STEPS, Action, View

SUBSTEPS = 25
# robosuite's sensor clock runs two substeps ahead after a reset and `set_init_state`, so
# LIBERO's observations come from here and not from the end of a step.
OBSERVED_SUBSTEP = 23
# Stock solves each substep three times, each from the last answer. One strict solve lands as close.
SOLVER_TOLERANCE = 1e-13
ARM_SCATTER = 0.02  # radians, as in the benchmark's starts


class Scene:
    def __init__(self, task: int, size: int = IMAGE_SIZE) -> None:
        self.task, self.size = task, size
        with textures.set_aside() as self._textures:
            self._wrapper = stock.open_env(
                task, use_camera_obs=False, has_offscreen_renderer=False, hard_reset=False
            )
        self.env = self._wrapper.env
        self.model, self.data = self.env.sim.model._model, self.env.sim.data._data
        # A stock reset appends these a second time, and their draws precede the fixtures'.
        self.env.object_property_initializers *= 2
        self.env._observables.clear()
        self.model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
        self.model.opt.tolerance = SOLVER_TOLERANCE
        self._site_colours = self.model.site_rgba.copy()
        self._observed = mujoco.MjData(self.model)
        self._cameras: Any = None

    def reset(self, start: int | None, seed: int) -> None:
        """Go to a benchmark start, or with `None` to a fresh placement, and let it settle."""
        robot = self.env.robots[0]
        robot.gripper.current_action = np.zeros(1)
        self.model.site_rgba[:] = self._site_colours
        seed = stock.scene_seed(self.task, start, seed)
        self._wrapper.seed(seed)
        self.env.reset()
        if start is None:
            state = self.state
            state[1 : 1 + JOINTS] += np.random.default_rng(seed).normal(0, ARM_SCATTER, JOINTS)
        else:
            state = stock.initial_states(self.task)[start]
        self._wrapper.set_init_state(state)
        # Stock's first step aims from the pose before `set_init_state`: let it.
        self.env.step(stock.IDLE)
        self._controller = Controller(robot)
        for _ in range(SETTLING_STEPS - 1):
            self.step(stock.IDLE)

    def step(self, action: Action) -> bool:
        """Advance 50 ms and return LIBERO's verdict on the task."""
        model, data = self.model, self.data
        for substep in range(SUBSTEPS):
            mujoco.mj_step1(model, data)
            if substep == 0:
                self._controller.aim(action)
            self._controller.drive()
            if substep == OBSERVED_SUBSTEP:
                self._observed.qpos = data.qpos
                self._observed_colours = model.site_rgba.copy()
            mujoco.mj_step2(model, data)
            if substep == OBSERVED_SUBSTEP:
                self.joints = data.qpos[: JOINTS + 2].copy()  # the arm's, then the fingers'
        if data.warning.number.any():  # MuJoCo would reset the scene and carry on
            raise RuntimeError(f"The physics of task {self.task} became unstable.")
        self.env._post_process()
        return bool(self.env._check_success())

    def look(self) -> View:
        if self._cameras is None:
            from trusted_imagination.sim.cameras import Cameras  # OpenGL, once EGL is chosen

            self._cameras = Cameras(self.model, self._textures, self.size)
        model, seen = self.model, self._observed
        mujoco.mj_kinematics(model, seen)
        mujoco.mj_comPos(model, seen)
        mujoco.mj_camlight(model, seen)
        colours = model.site_rgba.copy()
        model.site_rgba = self._observed_colours  # the stove's glow lags by a step
        pixels = self._cameras.render(seen)
        model.site_rgba = colours
        hand = self.env.robots[0].eef_site_id
        axes = seen.site_xmat[hand].reshape(3, 3).T
        fingers = self.joints[JOINTS:]
        return View(pixels, np.concatenate([seen.site_xpos[hand], axes[0], axes[2], fingers]))

    def pose(self, name: str) -> tuple[Float[np.ndarray, "3"], Float[np.ndarray, "3 3"]]:
        """An object's position and rotation: for scripted experts, never for a policy."""
        body = self.env.obj_body_id[name]
        return self.data.xpos[body].copy(), self.data.xmat[body].reshape(3, 3).copy()

    @property
    def hand(self) -> tuple[Float[np.ndarray, "3"], Float[np.ndarray, "3 3"], float]:
        """The hand's position and rotation, and the gap between its fingers."""
        site, fingers = self.data.site(self.env.robots[0].eef_site_id), self.data.qpos[JOINTS:]
        return site.xpos.copy(), site.xmat.reshape(3, 3).copy(), fingers[0] - fingers[1]

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Undo the steps taken inside. Take a step before the next `look`."""
        robot, everything = self.env.robots[0], mujoco.mjtState.mjSTATE_INTEGRATION
        state = np.empty(mujoco.mj_stateSize(self.model, everything))
        mujoco.mj_getState(self.model, self.data, state, everything)
        goals = robot.gripper.current_action, robot.controller.goal_ori
        yield
        mujoco.mj_setState(self.model, self.data, state, everything)
        robot.gripper.current_action, robot.controller.goal_ori = goals

    @property
    def state(self) -> Float[np.ndarray, " state"]:
        """Time, joint positions and velocities, as LIBERO flattens them."""
        return np.asarray(self._wrapper.get_sim_state())

    def close(self) -> None:
        if self._cameras is not None:
            self._cameras.close()
        self._wrapper.close()


_open: list[Scene] = []


def open_scene(task: int, size: int = IMAGE_SIZE) -> Scene:
    """This process's one scene, rebuilt only when the task or the frame size changes."""
    if _open and (_open[0].task, _open[0].size) != (task, size):
        _open.pop().close()
    if not _open:
        _open.append(Scene(task, size))
    return _open[0]
