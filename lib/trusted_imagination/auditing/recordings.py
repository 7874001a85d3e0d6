"""Episodes to take observations from: plain footage, or a file of LIBERO's demonstrations."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from trusted_imagination.auditing.footage import Footage, picture
from trusted_imagination.auditing.naming import natural
from trusted_imagination.sim.tasks import Actions

DEMONSTRATIONS = (".h5", ".hdf5")
CAMERAS = ("agentview_rgb", "eye_in_hand_rgb")
MAX_STEPS = 1_000_000  # of one demonstration
# LIBERO records the orientation of the wrist. The gripper is mounted a quarter turn from it.
MOUNT = Rotation.from_euler("z", -90, degrees=True)


class Recording(NamedTuple):
    """What is not known is None."""

    cameras: Sequence[Footage]
    proprio: Float[np.ndarray, "frame 11"] | None = None
    joints: Float[np.ndarray, "frame 9"] | None = None
    actions: Actions | None = None  # each is the one that follows its frame
    instruction: str | None = None


@contextlib.contextmanager
def demonstrations(path: Path, most: int) -> Iterator[list[Recording]]:
    """The first demonstrations of the file, which stays open meanwhile."""
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise ValueError(f"{path} is damaged, or is no HDF5 file ({error}).") from None
    with file:
        data = file.get("data")
        names = sorted(data, key=natural) if isinstance(data, h5py.Group) else []
        if not names:
            raise ValueError(f"{path} has no data/demo_0, as LIBERO's demonstrations do.")
        # robosuite's frames are upside down, unless it was told otherwise.
        flipped = data.attrs.get("macros_image_convention") not in ("opencv", b"opencv")
        text = _instruction(data, path)
        yield [_recording(data[name], path, flipped, text) for name in names[:most]]


def _recording(demo: Any, path: Path, flipped: bool, instruction: str | None) -> Recording:
    name = demo.name.rpartition("/")[2]
    where = f"{path}, {name}"
    seen = [demo[f"obs/{camera}"] for camera in CAMERAS if f"obs/{camera}" in demo]
    if f"obs/{CAMERAS[0]}" not in demo or any(x.ndim != 4 or x.shape[3] != 3 for x in seen):
        raise ValueError(
            f"{where} has no obs/{CAMERAS[0]} of shape [step, height, width, 3]. "
            f"Its observations are: {', '.join(demo.get('obs', ())) or 'none'}."
        )
    steps = len(seen[0])
    if not 0 < steps <= MAX_STEPS:
        raise ValueError(f"{where} has {steps:,} steps. It may have from 1 to {MAX_STEPS:,}.")

    def numbers(key: str, width: int) -> np.ndarray | None:
        if key not in demo:
            return None
        if demo[key].shape != (steps, width) or not np.isfinite(values := demo[key][()]).all():
            raise ValueError(f"{where}: {key} must hold finite numbers of shape {steps, width}.")
        return values

    def footage(frames: Any) -> Footage:
        order = slice(None, None, -1 if flipped else 1)
        return Footage(
            len(frames),
            lambda step: f"{name}, step {step}",
            lambda steps, side: (picture(frames[step][order], side, where) for step in steps),
        )

    hand, fingers = numbers("obs/ee_states", 6), numbers("obs/gripper_states", 2)
    arm, actions = numbers("obs/joint_states", 7), numbers("actions", 7)
    proprio = joints = None
    if hand is not None and fingers is not None:
        axes = (Rotation.from_rotvec(hand[:, 3:]) * MOUNT).as_matrix()
        proprio = np.hstack([hand[:, :3], axes[:, :, 0], axes[:, :, 2], fingers])
        joints = None if arm is None else np.hstack([arm, fingers])
    if actions is not None and _frames_follow_actions(demo, arm):
        actions = actions[1:]
    return Recording([footage(each) for each in seen], proprio, joints, actions, instruction)


def _frames_follow_actions(demo: Any, arm: Float[np.ndarray, "step 7"] | None) -> bool:
    """LIBERO stores at step t the state before action t, but the observation after it.

    Files that were rendered again may not, and then the observed joints match that step's state.
    """
    states = demo.get("states")
    if arm is None or states is None or states.ndim != 2 or states.shape[1] < 8:
        return True
    if len(states) != len(arm):
        return True
    before = states[:, 1:8]  # a state begins with the time, then the arm's joints
    return np.abs(arm[:-1] - before[1:]).sum() <= np.abs(arm[:-1] - before[:-1]).sum()


def _instruction(data: Any, path: Path) -> str | None:
    if "problem_info" not in data.attrs:
        words = path.stem.removesuffix("_demo").split("_")
        named = path.stem.endswith("_demo")
        return " ".join(word for word in words if word.islower()) if named else None
    try:
        return "".join(json.loads(data.attrs["problem_info"])["language_instruction"]).strip('" ')
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path}: `problem_info` holds no `language_instruction`.") from None
