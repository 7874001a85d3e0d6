"""The simulator's name follows what it does, not how it is written."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from trusted_imagination._runtime import workers
from trusted_imagination.identity import simulator
from trusted_imagination.sim import assets, tasks

REFERENCE = json.loads(simulator.REFERENCE.read_text())
READINGS = {key: x for key, x in REFERENCE.items() if "," in key or key in ("renderer", "success")}
STATE, PIXELS = "state, task 5, start 27", "pixels, task 5, start 27"


def moved(key, by, **more):
    return READINGS | {key: [READINGS[key][0] + by, *READINGS[key][1:]]} | more


@pytest.mark.parametrize(
    ("readings", "same"),
    [
        (moved(STATE, 1e-7), True),
        (moved(STATE, 1e-5), False),
        (moved(STATE, np.nan), False),
        (moved(PIXELS, 0.5), False),
        (moved(PIXELS, 0.5, renderer="a GPU"), True),
        (moved(PIXELS, 3, renderer="a GPU"), False),
        (READINGS | {STATE: READINGS[STATE][1:]}, False),
        (READINGS | {"instruction, task 5, start 27": "drop the book"}, False),
    ],
)
def test_the_name_is_kept_within_rounding(readings, same):
    assert (simulator._name(readings, REFERENCE) == REFERENCE["name"]) == same


def test_edited_sources_are_run_once_and_named_by_what_they_do(tmp_path, monkeypatch):
    source = shutil.copytree(Path(tasks.__file__).parent, tmp_path / "sim") / "tasks.py"
    monkeypatch.setattr(tasks, "__file__", str(source))
    monkeypatch.setattr(simulator, "REFERENCE", Path(shutil.copy(simulator.REFERENCE, tmp_path)))
    monkeypatch.setattr(assets, "digest", lambda: "assets")
    monkeypatch.setenv("TI_CACHE", str(tmp_path))
    monkeypatch.setattr(workers, "call", run := mock.Mock(return_value=READINGS))
    simulator.refresh()

    def after(edit, readings):
        source.write_text(source.read_text() + edit)
        run.reset_mock()
        run.return_value = readings
        (name,) = {simulator.fingerprint(), simulator.fingerprint()}
        return name, run.call_count

    assert after("# a comment\n", READINGS) == (REFERENCE["name"], 0)
    assert after("def unused(): ...\n", READINGS) == (REFERENCE["name"], 1)
    changed, _ = after("SETTLING_STEPS = 6\n", moved(STATE, 0.1))
    assert changed != REFERENCE["name"]
    assert after("def idle(): ...\n", moved(STATE, 0.1)) == (changed, 1)
    assert after("SETTLING_STEPS = 7\n", moved(STATE, 0.2))[0] not in (changed, REFERENCE["name"])
    latest = simulator.fingerprint()
    simulator.refresh()
    shutil.rmtree(tmp_path / "simulator-readings")
    assert after("", READINGS) == (latest, 0)


def names_under_edits():
    from trusted_imagination.sim import scene, stock

    look, step, starts = scene.Scene.look, scene.Scene.step, stock.initial_states
    edits = {
        "none": (scene, "unused", 0),
        "physics": (scene, "SUBSTEPS", 26),
        "starts": (stock, "initial_states", lambda task: starts(task)[::-1]),
        "seeding": (stock, "scene_seed", lambda task, start, seed: seed),
        "settling": (scene, "SETTLING_STEPS", 6),
        "pixels": (scene.Scene, "look", lambda s: (v := look(s))._replace(pixels=v.pixels | 1)),
        "success": (scene.Scene, "step", lambda s, action: step(s, action) and False),
    }
    names = {}
    for what, edit in edits.items():
        solution = REFERENCE["solution"]
        whole = what in ("none", "success")
        with mock.patch.object(*edit, create=True):
            readings = simulator._read(
                [simulator.CASES[5]], solution if whole else solution | {"levels": []}
            )
        readings["success"] = readings["success"] if whole else REFERENCE["success"]
        if what == "none":
            here = REFERENCE | readings  # so that a GPU's renderer is held to the same tolerance
        names[what] = simulator._name(readings, REFERENCE if what == "none" else here)
    return names


def test_each_change_of_behaviour_has_its_own_name():
    names = workers.call(names_under_edits)
    assert names["none"] == REFERENCE["name"]
    assert len(set(names.values())) == len(names), names


def test_the_shipped_name_needs_no_simulator_or_torch():
    simulator.fingerprint()  # sources edited since the last refresh are run here, once
    program = (
        "import sys; from trusted_imagination.identity import simulator as s; "
        "print(s.fingerprint() == s.RELEASED, {'torch', 'mujoco'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True set()\n"
