import os
import subprocess
import sys

import psutil
import pytest

from trusted_imagination import workers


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


@pytest.mark.parametrize(
    ("job", "error", "message"),
    [
        (lambda _: 1 / 0, ZeroDivisionError, "division"),
        (lambda _: os._exit(3), RuntimeError, r"died \(exit code 3\) during some job"),
    ],
)
def test_a_crash_is_raised_and_leaves_no_process(job, error, message):
    before = psutil.Process().children()
    with pytest.raises(error, match=message):
        list(workers.run(job, ["some job"] * 2, workers=2))
    assert psutil.Process().children() == before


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
        ("trusted_imagination.episodes.play, trusted_imagination.sim.scene", "torch"),
        ("trusted_imagination.episodes.rollout", "mujoco"),
    ],
)
def test_imports_run_one_way(module, heavy):
    subprocess.run(
        [sys.executable, "-c", f"import sys, {module}; assert {heavy!r} not in sys.modules"],
        check=True,
    )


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
