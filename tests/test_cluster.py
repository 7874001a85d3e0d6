"""A real Dask scheduler and two workers, each in its own process, on the loopback interface."""

import contextlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import pandas as pd
import psutil
import pytest
from lifetimes import PATIENCE, ended, python, until
from mishaps import LOOKS, QUICK, SHORT, STAND_IN, Cued, cued, episodes, places

import trusted_imagination as ti
from trusted_imagination.episodes.store import Store

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.workers = folder, stack, {}
        self.file = ["--scheduler-file", folder / "scheduler.json"]
        self.scheduler = self.start("scheduler", "--port", 0)
        self.add()
        self.add()
        self.client = stack.enter_context(
            distributed.Client(scheduler_file=self.file[1], timeout=PATIENCE, set_as_default=False)
        )
        self.client.wait_for_workers(2, timeout=PATIENCE)

    def start(self, kind, *options):
        command = "-m", f"distributed.cli.dask_{kind}", *LOOPBACK, *self.file, *options
        quiet = {"CUDA_VISIBLE_DEVICES": "", "DASK_LOGGING__DISTRIBUTED": "warning"}
        return self.stack.enter_context(python(*command, cwd=self.folder, env=quiet))

    def add(self):
        options = "--no-nanny", "--nthreads", 1, "--memory-limit", 0, "--local-directory", "."
        worker = self.start("worker", *options)
        self.workers[worker.pid] = worker

    def stand_in(self, *chosen):
        """Give these of the workers the stand-in scene, and the others LIBERO."""

        def choose(wanted, folder=str(STAND_IN)):
            sys.path[:] = [folder] * wanted + [path for path in sys.path if path != folder]

        for index, address in enumerate(self.client.nthreads()):
            self.client.run(choose, index in chosen, workers=[address])

    def simulators(self):
        return [child for pid in self.workers for child in self.workers[pid].children()]

    def is_at_rest(self):
        tasks = self.client.run(lambda dask_worker: len(dask_worker.state.tasks))
        return not any(tasks.values()) and not self.simulators()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


@pytest.fixture
def cluster(shared):
    while len(shared.workers) < 2:
        shared.add()
    shared.client.wait_for_workers(2, timeout=PATIENCE)
    shared.stand_in(0, 1)
    yield shared
    until(shared.is_at_rest)


def test_the_cluster_listens_on_the_loopback_interface_alone(cluster):
    for process in (cluster.scheduler, *cluster.workers.values()):
        assert {each.laddr.ip for each in process.net_connections()} == {"127.0.0.1"}


class Counted(Cued):
    """It leaves a file whenever it is unpickled."""

    def __setstate__(self, state):
        super().__setstate__(state)
        (self.cues.folder / f"arrived {os.getpid()} {time.monotonic_ns()}").touch()


def test_a_victim_travels_once_a_worker_and_the_platform_is_the_workers(cluster, tmp_path):
    table = ti.rollout(Counted(tmp_path), client=cluster.client, **QUICK | {"starts": range(12)})
    assert len(table) == 12 and set(table.renderer) == {"stand-in"}  # ours is real
    arrivals = [int(path.name.split()[1]) for path in tmp_path.glob("arrived *")]
    assert len(arrivals) == len(set(arrivals)) and set(arrivals) <= set(cluster.workers)


def test_with_load_it_does_not_travel_and_must_be_the_same(cluster, tmp_path):
    request = QUICK | {"client": cluster.client, "store": tmp_path}
    assert len(ti.rollout(Counted(tmp_path), load=Counted, **request)) == 4
    assert not list(tmp_path.glob("arrived *"))

    other = Counted(tmp_path)
    other.eye += 1
    with pytest.raises(ValueError, match=r"`load` gave Counted `toy .*`, and the victim is"):
        ti.rollout(other, load=Counted, **request)
    assert len(Store(tmp_path).paths()) == 4


def test_values_typed_into_a_notebook_travel_and_a_changed_module_is_refused(cluster, monkeypatch):
    typed = {"__name__": "__main__"}
    exec(
        "attack = lambda victim, step: (step.pixels + step.epsilon).clamp(0, 1)\n"
        "bright = lambda victim, step, seen: (seen.pixels - step.pixels).flatten(1).amax(1)\n"
        "dim = lambda frames: frames / 2",
        typed,
    )
    request = QUICK | {
        "starts": 0,
        "client": cluster.client,
        "monitors": {"bright": typed["bright"]},
    }
    request["condition"] = ti.Condition("up", typed["attack"])
    table = ti.rollout(ti.defend(Cued(), typed["dim"]), **request)
    assert table.bright_peak[0] == pytest.approx(0.01, rel=1e-4)
    monkeypatch.setattr(Cued, "chunk", 2, raising=False)
    with pytest.raises(RuntimeError, match="does not hold the code and values"):
        ti.rollout(Cued(), **request)


def test_mixed_platforms_are_refused(cluster, tmp_path):
    cluster.stand_in(0)
    request = QUICK | {"starts": range(50), "max_steps": 520}  # still running when both are ready
    with pytest.raises(ValueError, match=r"never mixes platforms.* renderer .*'stand-in'"):
        ti.rollout(Cued(), client=cluster.client, store=tmp_path, **request)
    assert len({each.platform for each in Store(tmp_path)}) <= 1


def test_a_python_error_comes_home_and_is_not_retried(cluster, tmp_path):
    with pytest.raises(ZeroDivisionError, match="a bug in the victim"):
        ti.rollout(cued(tmp_path, "1.raise"), client=cluster.client, **QUICK | {"starts": 0})


DRIVER = """
import pathlib, sys, distributed, mishaps, trusted_imagination as ti
client = distributed.Client(sys.argv[1])
victim = mishaps.Cued(pathlib.Path(sys.argv[2]))
ti.rollout(victim, client=client, store=sys.argv[2], **mishaps.SHORT | {"starts": 0})
"""


def test_a_killed_driver_leaves_the_cluster_at_rest_though_a_simulator_hangs(cluster, tmp_path):
    cued(tmp_path, "2.hang")
    with python("-c", DRIVER, cluster.client.scheduler.address, tmp_path) as driver:
        until((tmp_path / "hanging").exists)
        assert not cluster.is_at_rest()
        driver.kill()
    until(cluster.is_at_rest)


def test_without_dask_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "trusted_imagination.episodes.cluster", raising=False)
    with pytest.raises(ModuleNotFoundError, match=r"trusted-imagination\[cluster\]"):
        ti.rollout(Cued(), client=object(), **QUICK)


def test_with_a_worker_killed_in_libero_the_episodes_equal_the_local_runs(
    cluster, tmp_path, caplog
):
    cluster.stand_in()
    looks = []

    def kill_one_in_mid_episode():
        until((tmp_path / "hanging").exists)  # at its second look
        simulator = psutil.Process(int((tmp_path / "hanging").read_text()))
        time.sleep(1)  # for its first look to come home
        cluster.workers.pop(simulator.ppid()).kill()
        return simulator

    with ThreadPoolExecutor(1) as thread:
        orphan = thread.submit(kill_one_in_mid_episode)
        request = {"client": cluster.client, "store": tmp_path / "remote", "watch": looks.append}
        remote = ti.rollout(cued(tmp_path, "2.hang"), **request, **SHORT)
    assert "was lost during toy" in caplog.text and ended([orphan.result()])
    assert places(looks) == LOOKS

    local = ti.rollout(Cued(), store=tmp_path / "local", workers=1, **SHORT)
    pd.testing.assert_frame_equal(remote, local)
    assert episodes(tmp_path / "remote") == episodes(tmp_path / "local")
