import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
from lifetimes import ended, python, until

from trusted_imagination._runtime import processes, workers
from trusted_imagination._runtime.retries import ATTEMPTS


def test_questions_are_answered_to_the_worker_that_asked():
    notes = []

    def job(number):
        workers.tell(number)
        return workers.ask(number) + workers.ask(100)

    results = workers.run(
        job, range(7), workers=3, answer=lambda all_: [2 * x for x in all_], listen=notes.append
    )
    assert dict(results) == {number: 2 * number + 200 for number in range(7)}
    assert sorted(notes) == list(range(7))


def raise_unpicklable():
    raise ValueError("held", threading.Lock())


def raise_unloadable():
    raise type("Odd", (Exception,), {"__init__": lambda self, *, code: None})(code=1)


@pytest.mark.parametrize(
    ("fault", "error", "message", "attempts"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "division", 1),
        (lambda: sys.exit(0), RuntimeError, "SystemExit: 0", 1),
        (raise_unpicklable, RuntimeError, "ValueError: .*held", 1),
        (raise_unloadable, RuntimeError, "Odd", 1),
        (lambda: os._exit(3), RuntimeError, r"died \(exit code 3\) during some job", ATTEMPTS),
        (lambda: time.sleep(600), RuntimeError, "hung .* during some job.*`timeout`", ATTEMPTS),
    ],
)
def test_only_a_lost_worker_is_retried_and_no_process_is_left(
    tmp_path, fault, error, message, attempts
):
    def job(_):
        (tmp_path / str(os.getpid())).touch()
        workers.beat()
        fault()

    before = psutil.Process().children()
    with pytest.raises(error, match=message):
        list(workers.run(job, ["some job"], timeout=0.4 if "hung" in message else 600))
    assert len(list(tmp_path.iterdir())) == attempts
    assert psutil.Process().children() == before


def test_an_error_ends_the_other_workers_and_what_they_started():
    children = []

    def job(number):
        workers.tell(subprocess.Popen(["sleep", "600"]).pid)
        workers.ask("May I?")
        time.sleep(600)

    def answer(questions):
        if len(children) == 2:
            raise KeyboardInterrupt
        return questions

    def listen(pid):
        children.append(psutil.Process(pid))

    before = psutil.Process().children()
    with pytest.raises(KeyboardInterrupt):
        list(workers.run(job, range(2), workers=2, answer=answer, listen=listen))
    assert psutil.Process().children() == before
    until(lambda: ended(children))


def test_a_retried_job_is_heard_and_counted_once(tmp_path):
    def job(name):
        for step in range(4):
            workers.tell(workers.ask((name, step)))
            if name == "b" and step in (0, 2) and not (tmp_path / str(step)).exists():
                (tmp_path / str(step)).touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return name.upper()

    notes = []
    done = workers.run(job, "abc", workers=2, answer=list, listen=notes.append)
    assert sorted(done) == [("a", "A"), ("b", "B"), ("c", "C")]
    assert sorted(notes) == [(name, step) for name in "abc" for step in range(4)]
    assert len(list(tmp_path.iterdir())) == 2


def test_a_slow_start_a_slow_answer_and_a_long_job_are_no_hang(caplog):
    def job(_):
        time.sleep(1)
        workers.ask("anything")
        for _ in range(10):
            time.sleep(0.1)
            workers.beat()

    assert list(workers.run(job, [0], timeout=0.6, answer=lambda x: time.sleep(1) or x))
    assert not caplog.records


def test_a_worker_that_is_frozen_before_a_long_message_is_replaced(monkeypatch):
    with workers.kept():
        frozen = workers.call(os.getpid)
        os.kill(frozen, signal.SIGSTOP)
        monkeypatch.setattr(processes, "SETUP_SECONDS", 0)
        ((_, (pid, size)),) = workers.run(
            lambda job: (os.getpid(), len(job)), ["x" * (8 << 20)], timeout=1
        )
    assert pid != frozen and size == 8 << 20
    assert not psutil.pid_exists(frozen)


DRIVER = """
import ctypes, os, pathlib, signal, sys
from trusted_imagination._runtime import workers

def job(how, folder=sys.argv[1]):
    pathlib.Path(folder, how).touch()
    if how == "stopped":
        os.kill(os.getpid(), signal.SIGSTOP)
    if how == "stuck":
        ctypes.PyDLL(None).sleep(600)  # in C, holding the interpreter's lock
    while True:
        pass

list(workers.run(job, ["busy", "stuck", "stopped"], workers=3))
"""


@pytest.mark.parametrize("begun", [3, 0])
def test_workers_end_with_a_killed_driver_however_they_are_stuck(tmp_path, begun):
    with python("-c", DRIVER, tmp_path) as driver:
        until(lambda: len(driver.children()) == 3 and len(list(tmp_path.iterdir())) >= begun)
        team = driver.children()
        driver.kill()
        until(lambda: ended(team))


def test_the_worker_count_obeys_a_containers_memory_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setattr(workers, "MEMORY_LIMITS", [tmp_path / "memory.max"])
    (tmp_path / "memory.max").write_text(f"{2 * workers.WORKER_BYTES + 1}\n")
    assert workers.available() == 2


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("trusted_imagination", "numpy"),
        ("trusted_imagination.report.tables, trusted_imagination.report.figures", "torch"),
        ("trusted_imagination.episodes.job, trusted_imagination.sim.scene", "torch"),
        ("trusted_imagination.episodes.rollout", "mujoco distributed"),
    ],
)
def test_imports_run_one_way(module, heavy):
    program = f"import sys, {module}; assert not sys.modules.keys() & {heavy.split()}"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_results_come_in_order_and_a_worker_stays_with_its_group():
    jobs = [(group, index) for index in range(6) for group in "ab"]
    done = workers.ordered(lambda job: (job, os.getpid()), jobs, group=lambda job: job[0])
    assert [job for job, _ in done] == jobs
    order = [job for job, _ in workers.run(str, jobs, workers=1, group=lambda job: job[0])]
    assert order == sorted(jobs)


def test_kept_workers_serve_again_and_end_with_the_block():
    with workers.kept():
        first = workers.call(os.getpid)
        assert workers.call(lambda: os.getpid() + 1) == first + 1
        with pytest.raises(ZeroDivisionError):
            workers.call(lambda: 1 / 0)
        last = workers.call(os.getpid)
    assert last != first
    assert not psutil.pid_exists(last)
