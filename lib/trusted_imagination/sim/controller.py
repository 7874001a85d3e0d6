"""robosuite's operational-space controller for the Panda arm, with the arithmetic compiled."""

from typing import Any

import mujoco
import numba
import numpy as np
from jaxtyping import Float

from trusted_imagination.sim.tasks import Action

JOINTS = 7
POSTURE_GAIN = 10.0  # robosuite's `nullspace_torques`
FINGER_DIRECTIONS = np.array([-1.0, 1.0])

Matrix = Float[np.ndarray, "rows columns"]
Vector = Float[np.ndarray, " n"]


@numba.njit(cache=True)
def _solve(matrix: Matrix, right: Matrix) -> Matrix:
    """Gauss-Jordan for a positive definite matrix. At this size LAPACK is all overhead."""
    a, x = matrix.copy(), right.copy()
    for i in range(len(a)):
        for row in range(len(a)):
            if row != i:
                factor = a[row, i] / a[i, i]
                for column in range(i, len(a)):
                    a[row, column] -= factor * a[i, column]
                for column in range(x.shape[1]):
                    x[row, column] -= factor * x[i, column]
    for i in range(len(a)):
        for column in range(x.shape[1]):
            x[i, column] /= a[i, i]
    return x


@numba.njit(cache=True)
def _torques(
    jacobian: Matrix,
    mass: Matrix,
    posture_error: Vector,
    velocity: Vector,
    position_error: Vector,
    orientation: Matrix,
    goal_orientation: Matrix,
    stiffness: Vector,
    damping: Vector,
) -> Vector:
    """Jᵀ Λ a + Nᵀ M q̈: the hand's pull toward its goal, and a posture pull that cannot move it."""
    posture = POSTURE_GAIN * posture_error - 2 * np.sqrt(POSTURE_GAIN) * velocity
    pull, posture_at_hand = np.zeros((6, 1)), np.zeros((6, 1))
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        pull[i, 0] = stiffness[i] * position_error[i]
        for axis in range(3):
            pull[3 + i, 0] += (0.5 * stiffness[3 + i]) * (
                orientation[j, axis] * goal_orientation[k, axis]
                - orientation[k, axis] * goal_orientation[j, axis]
            )

    mobility = _solve(mass[:JOINTS, :JOINTS], jacobian[:, :JOINTS].T.copy())
    inverse_inertia = np.zeros((6, 6))
    for i in range(6):
        for joint in range(JOINTS):
            pull[i, 0] -= damping[i] * jacobian[i, joint] * velocity[joint]
            posture_at_hand[i, 0] += jacobian[i, joint] * posture[joint]
            for j in range(6):
                inverse_inertia[i, j] += jacobian[i, joint] * mobility[joint, j]

    # robosuite uncouples translation from rotation in the pull, but not in the null space.
    force = _solve(inverse_inertia[:3, :3], pull[:3])
    moment = _solve(inverse_inertia[3:, 3:], pull[3:])
    leak = _solve(inverse_inertia, posture_at_hand)
    torques = np.zeros(JOINTS)
    for joint in range(JOINTS):
        for i in range(6):
            wrench = force[i, 0] if i < 3 else moment[i - 3, 0]
            torques[joint] += jacobian[i, joint] * (wrench - leak[i, 0])
        for other in range(JOINTS):
            torques[joint] += mass[joint, other] * posture[other]
    return torques


class Controller:
    """Takes over a stock robot's controller and gripper, goals included.

    The arm's joints come first in every LIBERO scene, then the fingers.
    """

    def __init__(self, robot: Any) -> None:
        self._stock, self._gripper = robot.controller, robot.gripper
        self._model, self._data = robot.sim.model._model, robot.sim.data._data
        self._site = robot.eef_site_id
        self._position = self._data.site_xpos[self._site]
        self._orientation = self._data.site_xmat[self._site].reshape(3, 3)
        self._jacobian = np.zeros((6, self._model.nv))
        self._mass = np.zeros((self._model.nv, self._model.nv))
        self._low, self._high = robot.torque_limits
        finger_range = self._model.actuator_ctrlrange[JOINTS:]
        self._finger_middle = finger_range.mean(axis=1)
        self._finger_reach = np.ptp(finger_range, axis=1) / 2

    def aim(self, action: Action) -> None:
        """Set the goal that the next substeps pursue."""
        self._stock.ee_pos, self._stock.ee_ori_mat = self._position, self._orientation
        self._stock.new_update = False  # or `set_goal` would run the whole pipeline again
        self._stock.set_goal(action[:6])
        self._finger_step = FINGER_DIRECTIONS * self._gripper.speed * np.sign(action[6])

    def drive(self) -> None:
        """Write one substep's controls. Positions and velocities must be up to date."""
        model, data, stock = self._model, self._data, self._stock
        mujoco.mj_jacSite(model, data, self._jacobian[:3], self._jacobian[3:], self._site)
        mujoco.mj_fullM(model, self._mass, data.qM)
        torques = data.qfrc_bias[:JOINTS] + _torques(
            self._jacobian,
            self._mass,
            stock.initial_joint - data.qpos[:JOINTS],
            data.qvel[:JOINTS],
            stock.goal_pos - self._position,
            self._orientation,
            stock.goal_ori,
            stock.kp,
            stock.kd,
        )
        data.ctrl[:JOINTS] = np.minimum(np.maximum(torques, self._low), self._high)
        fingers = np.minimum(np.maximum(self._gripper.current_action + self._finger_step, -1), 1)
        self._gripper.current_action = fingers
        data.ctrl[JOINTS:] = self._finger_middle + self._finger_reach * fingers
