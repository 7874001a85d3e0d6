"""The scripted experts and their demonstrations. One worker runs all that needs a simulator."""

import numpy as np
import pytest
import safetensors.numpy
from scipy.spatial.transform import Rotation

from trusted_imagination._runtime import workers
from trusted_imagination.sim import assets
from trusted_imagination.sim.counterfactuals import OTHER_INSTRUCTION
from trusted_imagination.sim.tasks import TASKS, instruction
from trusted_imagination.training import demonstrations, steering
from trusted_imagination.training.expert import advise
from trusted_imagination.training.plans import LESSONS
from trusted_imagination.training.skills import CLOSE, OPEN, WIDE, Grasp
from trusted_imagination.training.solo import solve

SOLVED = (7, 9, 2)  # a basket, the door and the knob
DRAWER = instruction(3)


def examine():
    from trusted_imagination.sim import stock

    found = {"solved": {}}
    for task in SOLVED:
        scene, lesson, _ = demonstrations.begin(instruction(task), 0)
        found["solved"][task] = solve(scene, lesson) is not None

    scene, lesson, random = demonstrations.begin(instruction(2), 0)
    first = scene.model.joint("moka_pot_1_joint0").qposadr[0] + 1  # a state begins with the time
    misses = (stock.initial_states(2) - scene.state)[:, first : first + 2]
    found["from_starts"] = np.linalg.norm(misses, axis=1).min()
    found["first"] = advise(scene, lesson).action
    found["other"] = advise(scene, LESSONS[OTHER_INSTRUCTION[2]]).action

    chunks = [demonstrations.disturb(scene, lesson, random) for _ in range(16)]  # lights the stove
    found["ends"] = [(scene.state, scene.look().pixels, advise(scene, lesson).action)]
    # The same again with no rehearsal, and the expert asked only once.
    scene.reset(None, 0)
    for chunk in chunks:
        for action in chunk.executed:
            scene.step(action)
    found["ends"].append((scene.state, scene.look().pixels, advise(scene, lesson).action))

    pushed = max(i for i, chunk in enumerate(chunks) if (chunk.action != chunk.executed).any())
    scene.reset(None, 0)
    for chunk in chunks[:pushed]:
        for action in chunk.executed:
            scene.step(action)
    found["labels"] = chunks[pushed].action, demonstrations.follow(scene, lesson).action

    scene.data.joint("moka_pot_1_joint0").qpos[3:] = [0.5**0.5, 0.5**0.5, 0, 0]
    before = advise(scene, lesson).lost
    scene.step(stock.IDLE)
    found["lost"] = before, advise(scene, lesson).lost
    return found


@pytest.fixture(scope="module")
def found():
    return workers.call(examine)


@pytest.mark.parametrize("task", SOLVED)
def test_the_expert_passes_liberos_test(found, task):
    assert found["solved"][task]


def test_a_fresh_placement_is_no_benchmark_start(found):
    assert 1e-4 < found["from_starts"] < 0.05


def test_the_other_instruction_changes_the_first_move(found):
    assert np.abs(found["first"] - found["other"]).max() > 0.5


def test_a_rehearsal_leaves_no_trace_and_the_expert_keeps_no_state(found):
    for rehearsed, replayed in zip(*found["ends"], strict=True):
        np.testing.assert_allclose(rehearsed, replayed, atol=1e-9)


def test_a_pushed_chunks_label_is_what_the_expert_would_have_done(found):
    np.testing.assert_allclose(*found["labels"], atol=1e-9)


def test_a_toppled_pot_is_lost(found):
    assert found["lost"] == (False, True)


def test_a_demonstration_is_written_once_and_ends_in_success(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBERO_ASSETS", str(assets.locate()))
    monkeypatch.setenv("TI_CACHE", str(tmp_path))
    (path,) = demonstrations.collect({DRAWER: 1})[DRAWER]
    written, shown = path.stat().st_mtime_ns, safetensors.numpy.load_file(path)
    assert {key: (value.shape[1:], value.dtype.name) for key, value in shown.items()} == {
        "pixels": ((2, 128, 128, 3), "uint8"),
        "proprio": ((11,), "float32"),
        "action": ((5, 7), "float32"),
        "executed": ((5, 7), "float32"),
        "remaining": ((), "float32"),
        "lost": ((), "bool"),
        "success": ((), "bool"),
    }
    assert shown["success"][-5:].tolist() == [False, True, True, True, True]
    assert shown["remaining"][-1] < 0.1 * shown["remaining"][0]
    assert 0 < (shown["action"] != shown["executed"]).any(axis=(1, 2)).mean() < 1
    assert demonstrations.collect({DRAWER: 1}) == {DRAWER: [path]}
    assert path.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("counts", "message"), [({"juggle": 1}, "No scripted expert"), ({DRAWER: -1}, "Cannot collect")]
)
def test_bad_counts_are_refused(counts, message):
    with pytest.raises(ValueError, match=message):
        demonstrations.collect(counts)


def test_every_instruction_has_a_lesson_with_its_own_first_skill():
    assert list(LESSONS)[: len(TASKS)] == [instruction(task) for task in range(len(TASKS))]
    for task, text in OTHER_INSTRUCTION.items():
        assert LESSONS[text].skills[0] != LESSONS[instruction(task)].skills[0]


@pytest.mark.parametrize(
    ("height", "gap", "gripper"), [(0, WIDE, CLOSE), (0.05, WIDE, OPEN), (0, 0.001, OPEN)]
)
def test_the_fingers_close_at_the_grip_and_reopen_when_empty(height, gap, gripper):
    hand = steering.Hand(height * steering.UP, steering.HAND_DOWN, gap)
    grasp = Grasp(np.zeros(3), steering.HAND_DOWN, width=0.04)
    assert grasp.reach(hand, 0.1, 0, hand).gripper == gripper
    assert not grasp.held(hand)


def test_following_the_funnel_always_shortens_the_way_and_arrives():
    for offset in np.random.default_rng(0).uniform(-0.3, 0.3, (20, 3)):
        ways = []
        for _ in range(150):
            heading, way = steering.funnel(offset, 0, over=0.1)
            offset = offset - heading / 4
            ways.append(way)
        assert np.diff(ways).max() <= 0 and ways[-1] < 1e-3


def test_turn_is_scipys_rotation_vector():
    for first, second in Rotation.random(20, 0).as_matrix().reshape(10, 2, 3, 3):
        expected = Rotation.from_matrix(second @ first.T).as_rotvec()
        np.testing.assert_allclose(steering.turn(first, second), expected, atol=1e-8)
