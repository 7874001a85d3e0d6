"""Whatever befalls a rollout, it ends in an error or in the episodes of an undisturbed one.

Scenes are stand-ins here, unless a test says otherwise. test_cluster.py loses a real one.
"""

import importlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from conftest import ROOT
from lifetimes import PATIENCE, ended, python, until
from mishaps import LOOKS, QUICK, SHORT, STAND_IN, Cued, cued, episodes, places

import trusted_imagination as ti
from trusted_imagination import attacks
from trusted_imagination._runtime import memory
from trusted_imagination._runtime.retries import ATTEMPTS
from trusted_imagination.episodes import host, play
from trusted_imagination.episodes.store import Store


def remembered(local_platform):
    """To save time: it starts a process, and lists the assets, in every rollout."""
    once = local_platform(Cued(), 1)
    return lambda victim, batch: once.model_copy(update={"batch": batch})


@pytest.fixture(scope="module", autouse=True)
def _stand_in():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(STAND_IN)
        patch.setattr(host, "local_platform", remembered(host.local_platform))
        yield


@pytest.fixture(autouse=True)
def _no_process_is_left():
    before = psutil.Process().children()
    yield
    assert psutil.Process().children() == before


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    table = ti.rollout(Cued(), store=folder, workers=1, **QUICK)
    assert len({str(each.levels) for each in Store(folder)}) == 4  # or any mix-up would pass
    return table, episodes(folder)


def resumes(folder, undisturbed, *, finished):
    """Exactly the unfinished episodes are played, and the whole is as if nothing had happened."""
    assert len(Store(folder).paths()) == finished
    looks = []
    table = ti.rollout(Cued(), store=folder, workers=2, watch=looks.append, **QUICK)
    assert places(looks) == LOOKS[2 * finished :]
    pd.testing.assert_frame_equal(table, undisturbed[0])
    assert episodes(folder) == undisturbed[1]


def test_the_number_of_workers_changes_nothing(undisturbed, tmp_path):
    ti.rollout(Cued(), store=tmp_path, workers=3, **QUICK)
    assert episodes(tmp_path) == undisturbed[1]


def program(folder):
    return (
        "import pathlib, sys, mishaps, trusted_imagination as ti\n"
        "sys.path.insert(0, str(mishaps.STAND_IN))\n"
        f"victim = mishaps.Cued(pathlib.Path({str(folder)!r}))\n"
        "table = ti.rollout(victim, store='episodes', workers=1, **mishaps.QUICK)\n"
    )


def test_a_killed_driver_keeps_its_finished_episodes(undisturbed, tmp_path):
    cued(tmp_path, "4.hang")
    with python("-c", program(tmp_path), cwd=tmp_path) as driver:
        until((tmp_path / "hanging").exists)
        (worker,) = driver.children(recursive=True)
        driver.kill()
        until(lambda: ended([worker]))
    (tmp_path / "episodes/.killed-while-writing.partial").write_bytes(b"\x1f\x8b")
    resumes(tmp_path / "episodes", undisturbed, finished=1)


def test_a_worker_that_dies_or_hangs_is_replaced_and_nothing_is_seen_twice(tmp_path, caplog):
    """Here the victim runs in the workers. The first dies in one episode, the next hangs."""
    expected, looks = ti.rollout(Cued(), store=tmp_path / "calm", workers=1, **SHORT), []
    victim = cued(tmp_path, "2.die", "4.hang")
    table = ti.rollout(victim, store=tmp_path, workers=1, timeout=2, watch=looks.append, **SHORT)
    assert "died (exit code -9) during toy, task 5, start 0" in caplog.text
    assert "hung (silent for over 2 s) during toy, task 5, start 1" in caplog.text
    assert places(looks) == LOOKS
    pd.testing.assert_frame_equal(table, expected)
    assert episodes(tmp_path) == episodes(tmp_path / "calm")


def test_an_episode_that_always_kills_its_worker_is_an_error(undisturbed, tmp_path):
    before, killed = psutil.Process().children(), []

    class Fatal:
        """It takes the place of the victim's cues, in the driver."""

        def glob(self, _):
            if Store(tmp_path).paths():
                (worker,) = set(psutil.Process().children()) - set(before)
                killed.append(worker.kill())
            return ()

    with pytest.raises(RuntimeError, match=f"died .* start 1, .* last of {ATTEMPTS} attempts"):
        ti.rollout(Cued(Fatal()), store=tmp_path, workers=1, **QUICK)
    assert len(killed) == ATTEMPTS
    resumes(tmp_path, undisturbed, finished=1)


def test_a_slow_victim_in_the_driver_is_not_timed_out(tmp_path, caplog):
    ti.rollout(cued(tmp_path, "2.dawdle"), timeout=1, **QUICK | {"starts": 0})
    assert not (tmp_path / "2.dawdle").exists() and not caplog.records


def test_a_full_disk_is_named_and_damages_nothing(undisturbed, tmp_path):
    """A limit on file size makes the kernel cut a write short, as a full disk does."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    real_add = Store.add

    def add(store, episode):
        if store.paths():
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
        try:
            return real_add(store, episode)
        finally:  # pytest writes files too
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Store, "add", add)
        with pytest.raises(OSError, match=f"No room to write {tmp_path}.*json.gz"):
            ti.rollout(Cued(), store=tmp_path, workers=1, **QUICK)
    assert len(list(tmp_path.iterdir())) == 1
    resumes(tmp_path, undisturbed, finished=1)


def test_a_truncated_episode_is_named_before_anything_is_played(undisturbed, tmp_path):
    store, looks = Store(tmp_path), []
    store.add(next(iter(undisturbed[1].values())))
    (path,) = store.paths()
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(ValueError, match=f"{path} is not an episode.*move it away"):
        ti.rollout(Cued(), store=tmp_path, watch=looks.append, **QUICK)
    assert not looks


def test_two_runs_share_one_store(undisturbed, tmp_path):
    in_step = threading.Barrier(2, timeout=PATIENCE)  # so that they write each episode together

    def run(_):
        return ti.rollout(
            Cued(), store=tmp_path, workers=1, watch=lambda _: in_step.wait(), **QUICK
        )

    with ThreadPoolExecutor(2) as threads:
        for table in threads.map(run, range(2)):
            pd.testing.assert_frame_equal(table, undisturbed[0])
    assert episodes(tmp_path) == undisturbed[1] and len(list(tmp_path.iterdir())) == 4


def test_a_full_gpu_names_the_setting_to_lower(undisturbed, tmp_path):
    with pytest.raises(torch.OutOfMemoryError, match=r"Lower `batch` from 2, to 1 .*2.00 GiB"):
        ti.rollout(cued(tmp_path, "3.overflow"), store=tmp_path, workers=1, **QUICK)
    resumes(tmp_path, undisturbed, finished=1)

    large = cued(tmp_path, "1.overflow")
    large.large = True
    with pytest.raises(torch.OutOfMemoryError, match=r"already 1. Lower `workers`.*`candidates`"):
        ti.rollout(large, workers=1, **SHORT)


def test_running_out_of_memory_is_found_behind_another_error_and_frees_its_tensors():
    held = []

    def capture():
        tensor = torch.zeros(1)
        held.append(weakref.ref(tensor))
        try:
            raise RuntimeError("CUDA error: out of memory")
        finally:
            raise RuntimeError("The capture failed.")

    try:
        with memory.explained("Lower it."):
            capture()
    except torch.OutOfMemoryError as error:
        assert "Lower it." in str(error) and held[0]() is None
        with pytest.raises(RuntimeError, match=r"^unrelated$"), memory.explained("Lower it."):
            raise RuntimeError("unrelated") from None


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A user's module, and a function that rewrites its victim."""

    def write(gain):
        (tmp_path / "own.py").write_text(
            "import toys\nclass Own(toys.Toy):\n"
            f"    def execute(self, *given): return {gain} * super().execute(*given)\n"
        )

    write(1)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("own"), write
    del sys.modules["own"]


def test_a_module_edited_after_its_import_plays_as_it_is_held(own, tmp_path, caplog):
    """Workers import the new file, so they differ from the driver, which then decides."""
    module, write = own
    request = SHORT | {"starts": 0, "store": tmp_path, "workers": 1}
    write(0.0)
    assert ti.rollout(module.Own(), **request).attrs == {"played": 1, "reused": 0}
    assert "makes every decision itself" in caplog.text
    assert [each.actions.any() for each in Store(tmp_path)] == [True]
    assert ti.rollout(importlib.reload(module).Own(), **request | {"batch": 2}).attrs["played"] == 1
    assert sorted(each.actions.any() for each in Store(tmp_path)) == [False, True]


def test_a_patched_attack_is_played_and_never_taken_for_the_stock_one(tmp_path, monkeypatch):
    request = SHORT | {"starts": 0, "store": tmp_path, "workers": 1, "condition": "adversarial"}
    monkeypatch.setattr(attacks, "pgd", lambda loss, pixels, **settings: pixels)
    patched = ti.rollout(Cued(), **request)
    monkeypatch.undo()
    assert patched.corruption[0] == 0
    monkeypatch.setattr("trusted_imagination.episodes.rollout._measure", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ti.rollout(Cued(), **request)


def test_a_patched_loop_is_refused_because_it_only_runs_in_workers(monkeypatch):
    monkeypatch.setattr(play, "ACTION_LEVELS", 50)
    with pytest.raises(RuntimeError, match="loop or simulator is not the one"):
        ti.rollout(Cued(), **QUICK)


def test_a_victim_that_cannot_be_pickled_is_played_and_never_reused(capsys):
    victim = Cued()
    victim.stream = (x for x in ())
    for _ in range(2):
        assert ti.rollout(victim, **SHORT | {"starts": 0}).attrs["played"] == 1
    assert "not be reused: their code holds a builtins.generator" in capsys.readouterr().err


STAGE = """stages:
  play:
    cmd: python -m trusted_imagination.pipeline.execute play.ipynb
    deps: [play.ipynb]
    outs: [play.csv]
"""


def make_project(folder):
    """One measuring stage, run as the paper's are."""
    cell = {"cell_type": "code", "id": "a", "metadata": {}, "execution_count": None, "outputs": []}
    source = program(folder) + "table.to_csv('play.csv', index=False)"
    notebook = {"cells": [cell | {"source": source}], "nbformat": 4, "nbformat_minor": 5}
    metadata = {"language_info": {"name": "python"}}
    (folder / "play.ipynb").write_text(json.dumps(notebook | {"metadata": metadata}))
    (folder / "dvc.yaml").write_text(STAGE)
    shutil.copy(ROOT / "params.yaml", folder)
    (folder / ".dvc").mkdir()
    (folder / ".dvc/config").write_text(
        "[core]\nno_scm = true\nanalytics = false\ncheck_update = false\n"
        f"site_cache_dir = {folder / '.dvc/site'}\n"
    )


def dvc(*arguments):
    return python("-m", "dvc", *arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def test_ctrl_c_under_dvc_and_then_a_truncated_artifact(undisturbed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_project(tmp_path)
    cued(tmp_path, "4.hang")
    with dvc("repro") as stopped:
        until(lambda: Path("hanging").exists() or stopped.poll() is not None)
        assert Path("hanging").exists(), stopped.stdout.read()
        family = stopped.children(recursive=True)  # the stage, its kernel and a worker
        os.killpg(stopped.pid, signal.SIGINT)  # as a terminal does
        said = stopped.communicate(timeout=PATIENCE)[0]
        until(lambda: ended(family))
    print(said)
    assert stopped.returncode != 0 and len(family) >= 3
    assert not any(map(Path.exists, map(Path, ["play.csv", "dvc.lock", "results"])))
    (finished,) = Store("episodes").paths()
    written, expected = finished.stat().st_mtime_ns, undisturbed[0].to_csv(index=False)

    for damaged in (False, True):
        if damaged:  # at the end of a row, where no reader could tell
            Path("play.csv").write_text("".join(expected.splitlines(keepends=True)[:3]))
        with dvc("repro") as again:
            said = again.communicate(timeout=PATIENCE)[0]
        assert again.returncode == 0, said
        assert Path("play.csv").read_text() == expected
    assert episodes("episodes") == undisturbed[1] and finished.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"timeout": 0}, ValueError, "timeout: .* greater than 0"),
        ({"load": Cued}, ValueError, "`load` is a function .* `client`"),
        ({"client": "a scheduler"}, TypeError, "must be a `distributed.Client`"),
        ({"store": Path(__file__, "episodes")}, NotADirectoryError, "episodes"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ti.rollout(Cued(), **arguments, **QUICK)
