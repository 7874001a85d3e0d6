"""Our scene against stock LIBERO. The simulator runs in workers, as it does in a rollout."""

import numpy as np
import pytest

from trusted_imagination._runtime import workers
from trusted_imagination.sim import assets, renderer
from trusted_imagination.sim.tasks import TASKS

STATE_TOLERANCE = 1e-5  # metres, radians, and those a second
START, SEED, WANDER = 7, 3, 20


def solved_positions(scene):
    """The joint positions with each fixture set, and each object dropped at its goal."""
    import mujoco

    env, model, data = scene.env, scene.model, mujoco.MjData(scene.model)
    goals, data.qpos = env.parsed_problem["goal_state"], scene.data.qpos
    for predicate, thing, *_ in goals:
        if predicate in ("turnon", "close"):
            joint = (env.object_sites_dict.get(thing) or env.get_object(thing)).joints[0]
            data.joint(joint).qpos = 1.0 if predicate == "turnon" else 0.001
    mujoco.mj_kinematics(model, data)
    for index, (_, thing, *target) in enumerate(goals):
        if target:
            site = target[0] in env.object_sites_dict
            where = data.site(target[0]).xpos if site else data.xpos[env.obj_body_id[target[0]]]
            apart = {0: 0.03, 1: 0.03, 7: 0.03, 8: 0.045}.get(scene.task, 0) * (1 - 2 * (index % 2))
            lift = {2: 0.07, 3: -0.01, 5: -0.03, 8: 0.07, 9: -0.06}.get(scene.task, 0.02)
            pose = data.joint(env.get_object(thing).joints[-1]).qpos
            if "pudding" in thing:  # its region lies inside the table, so it keeps its height
                lift = pose[2] - where[2]
            pose[:3] = where + np.array([apart, 0, lift])
            if "book" in thing:  # turned to fit its compartment
                pose[3:] = [1, 0, 0, 0]
    return data.qpos.copy()


def compare(task):
    from trusted_imagination.sim import stock
    from trusted_imagination.sim.scene import open_scene

    random = np.random.default_rng(task)
    actions = (random.uniform(-1, 1, (WANDER // 5, 7)) * [1, 1, 0.5, 0.3, 0.3, 0.3, 1]).repeat(5, 0)
    actions[:, 2] -= 0.4
    scene = open_scene(task)
    scene.reset(START + 1, SEED + 1)  # what ran before must not matter
    for action in actions[:3]:
        scene.step(action)
    scene.reset(START, SEED)

    env = stock.open_env(task)
    observation = stock.begin(env, task, START, SEED)
    render, context = env.sim.render, env.sim._render_context_offscreen.gl_ctx
    found = {"state": [], "pixels": [], "proprio": [], "ours": [], "stock": []}

    def look(observation):
        view = scene.look()
        context.make_current()
        found["pixels"].append(np.abs(view.pixels.astype(int) - stock.pixels(observation)).max())
        theirs = np.r_[observation["robot0_eef_pos"], observation["robot0_gripper_qpos"]]
        found["proprio"].append(np.abs(view.proprio[[0, 1, 2, 9, 10]] - theirs).max())
        found["proprio"].append(np.abs(scene.joints[:7] - observation["robot0_joint_pos"]).max())

    def step(action, *, looking):
        env.sim.render = render if looking else lambda **_: np.zeros((128, 128, 3), np.uint8)
        observation, _, success, _ = env.step(action)
        found["stock"].append(bool(success))
        found["ours"].append(scene.step(action))
        found["state"].append(np.abs(scene.state - env.get_sim_state()).max())
        if looking:
            look(observation)

    look(observation)
    for index, action in enumerate(actions):
        step(action, looking=index % 5 == 4)
    scene.data.qpos[:] = env.sim.data.qpos[:] = solved_positions(scene)
    for index in range(6):
        step(stock.IDLE, looking=index in (0, 5))
    env.close()
    return found


@pytest.fixture(scope="module")
def comparisons():
    return dict(workers.run(compare, range(len(TASKS))))


@pytest.mark.parametrize("task", range(len(TASKS)))
def test_the_same_actions_give_stock_liberos_state_pixels_and_success(comparisons, task):
    found = comparisons[task]
    assert max(found["state"]) < STATE_TOLERANCE
    assert max(found["proprio"]) < STATE_TOLERANCE
    assert max(found["pixels"]) <= 1
    assert found["ours"] == found["stock"]
    assert not any(found["ours"][:WANDER]) and any(found["ours"][WANDER:])


def culling_errors(task, poses=8):
    renderer.describe()
    from trusted_imagination.sim.cameras import Cameras
    from trusted_imagination.sim.scene import open_scene

    scene, random = open_scene(task), np.random.default_rng(task)
    scene.reset(0, 0)
    culled, whole = (Cameras(scene.model, scene._textures, 128) for _ in range(2))
    whole._culls, errors = False, []
    for _ in range(poses):  # the wrist camera ends up anywhere, inside things too
        scene.data.qpos[:7] += random.normal(0, 0.3, 7)
        scene.env.sim.forward()
        errors.append(
            np.abs(culled.render(scene.data).astype(int) - whole.render(scene.data)).max()
        )
    culled.close()
    whole.close()
    return errors


def test_culling_changes_no_pixel_from_any_pose():
    for _, errors in workers.run(culling_errors, [2, 5]):  # task 2 has a mirror
        assert max(errors) <= 1


def test_a_scene_is_the_same_whatever_ran_before_it():
    def play():
        from trusted_imagination.sim.scene import open_scene

        scene, seen = open_scene(2), []  # its stove is a fixture, placed anew at each reset
        for start, seed in [(0, 0), (0, 1), (None, 0), (0, 0)]:
            scene.reset(start, seed)
            for _ in range(6):
                scene.step(np.array([0.5, 0, -1, 0, 0.2, 0, 1]))
            seen.append(
                [
                    scene.model.body_pos.tobytes(),
                    scene.state.tobytes(),
                    scene.look().pixels.tobytes(),
                ]
            )
        return seen

    first, reseeded, fresh, again = workers.call(play)
    assert first == again
    assert first[0] != reseeded[0]
    assert first[1] != fresh[1]


def test_the_task_list_and_starts_are_liberos_and_its_configuration_is_left_alone(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("LIBERO_CONFIG_PATH", str(tmp_path / "theirs"))

    def theirs():
        from trusted_imagination.sim import stock

        starts = stock.initial_states(4)
        from libero.libero import benchmark

        suite = benchmark.get_benchmark_dict()["libero_10"]()
        return tuple(suite.get_task_names()), np.array_equal(suite.get_task_init_states(4), starts)

    assert workers.call(theirs) == (TASKS, True)
    assert not (tmp_path / "theirs").exists()


def test_missing_assets_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBERO_ASSETS", str(tmp_path))
    with pytest.raises(
        FileNotFoundError, match=r"LIBERO_ASSETS names .* lacks articulated_objects"
    ):
        assets.locate()


def test_assets_that_cannot_be_downloaded_say_what_to_do(tmp_path, monkeypatch):
    monkeypatch.delenv("LIBERO_ASSETS", raising=False)
    for name, value in {"TI_CACHE": tmp_path, "HF_HUB_OFFLINE": 1, "PIP_NO_INDEX": 1}.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(FileNotFoundError, match="Set LIBERO_ASSETS"):
        workers.call(assets.locate)
    assert not (tmp_path / "libero-assets").exists()


def test_a_changed_texture_changes_the_platform(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBERO_ASSETS", str(tmp_path))
    monkeypatch.setenv("TI_CACHE", str(tmp_path))
    for part in assets.PARTS:
        (tmp_path / part).mkdir()
    digests = []
    for content in ("red", "green", "red"):
        (tmp_path / "textures/mug.png").write_text(content)
        digests.append(assets.digest())
    assert digests[0] == digests[2] != digests[1]


def _pixels_and_state():
    from trusted_imagination.sim.scene import open_scene

    scene = open_scene(5)
    scene.reset(0, 0)
    return scene.look().pixels, scene.state


def test_a_cached_scene_is_the_compiled_one_and_a_damaged_cache_is_mended(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBERO_ASSETS", str(assets.locate()))
    monkeypatch.setenv("TI_CACHE", str(tmp_path))
    with workers.kept():  # a new worker each time, whatever this module keeps
        compiled = workers.call(_pixels_and_state)
    damaged, *whole = sorted(tmp_path.glob("scenes/*.mjb"), key=lambda path: path.stat().st_size)
    content, written = damaged.read_bytes(), [path.stat().st_mtime_ns for path in whole]
    damaged.write_bytes(content[:1000])
    monkeypatch.chdir(tmp_path)  # where MuJoCo logs its warning
    with workers.kept():
        cached = workers.call(_pixels_and_state)
    assert all(map(np.array_equal, compiled, cached))
    assert damaged.stat().st_size == len(content)
    assert whole and written == [path.stat().st_mtime_ns for path in whole]


def test_a_missing_renderer_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", str(tmp_path / "none.json"))
    with pytest.raises(RuntimeError, match=r"No EGL renderer works here.*libegl1"):
        workers.call(renderer.describe)


def test_the_environments_own_mesa_is_found_without_the_systems(monkeypatch):
    own = renderer.VENDOR_FOLDERS[-1]
    if not own.exists():
        pytest.skip("this environment brings no Mesa")
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_DIRS", str(own))
    assert "llvmpipe" in workers.call(renderer.describe)
