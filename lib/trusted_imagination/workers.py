"""Run jobs in single-threaded worker processes, which may put questions to the driver.

Workers are new interpreters. So they inherit no OpenGL state, never re-run the user's script,
and leave the user's environment alone. With one thread each, their number changes no result.
"""

import contextlib
import os
import socket
import subprocess
import sys
import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextvars import ContextVar
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import psutil

Job = TypeVar("Job")
Result = TypeVar("Result")

WORKER_BYTES = 1_500_000_000
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "LP_NUM_THREADS": "0",  # Mesa then draws in the calling thread
}
MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

_driver: Connection  # set in a worker


def available() -> int:
    """How many workers the cores and memory allow, container limits included."""
    import joblib

    limits = [Path(file).read_text().strip() for file in MEMORY_LIMITS if Path(file).exists()]
    memory = min([psutil.virtual_memory().available, *map(int, filter(str.isdigit, limits))])
    return int(max(1, min(joblib.cpu_count(), memory // WORKER_BYTES)))


class _Worker:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as w; w._work({theirs.fileno()})"],
                env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches the driver, which ends its workers
            )
        self.line = Connection(ours.detach())
        self.group: Hashable = None
        self.job: Any = None
        self.busy = False

    def take(self, queues: dict[Hashable, deque[Any]], team: Sequence["_Worker"]) -> None:
        """Start a job of the same group as the last, or else of the most short-handed group."""
        self.busy = any(queues.values())
        if self.busy:
            if not queues.get(self.group):
                hands = Counter(each.group for each in team if each.busy)
                self.group = max(queues, key=lambda group: len(queues[group]) / (1 + hands[group]))
            self.job = queues[self.group].popleft()
            self.line.send(("job", self.job))

    def receive(self) -> tuple[str, Any]:
        try:
            return self.line.recv()
        except (EOFError, ConnectionError):
            raise RuntimeError(
                f"A worker died (exit code {self.process.wait()}) during {self.job}. "
                "If memory ran out, use fewer workers."
            ) from None

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.line.close()


_idle: ContextVar[list[_Worker] | None] = ContextVar("idle", default=None)


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Inside, workers outlive a `run`, so that the next need not import and build scenes again."""
    idle: list[_Worker] = []
    token = _idle.set(idle)
    try:
        yield
    finally:
        _idle.reset(token)
        for worker in idle:
            worker.end()


def run(
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    *,
    workers: int | None = None,
    group: Callable[[Job], Hashable] = lambda job: None,
    answer: Callable[[list[Any]], list[Any]] | None = None,
    listen: Callable[[Any], object] = lambda note: None,
) -> Generator[tuple[Job, Result], None, None]:
    """Yield each job with its result as it ends. A job's error, or a worker's death, is raised.

    A worker stays with one `group` of jobs, such as a scene's, for as long as that has any.
    `answer` replies to all the questions that are waiting at once, while other workers go on.
    `listen` receives what workers `tell`.
    """
    queues: dict[Hashable, deque[Job]] = defaultdict(deque)
    for job in jobs:
        queues[group(job)].append(job)
    idle, team = _idle.get(), []
    try:
        for _ in range(min(workers or max(available(), len(idle or ())), len(jobs))):
            team.append(idle.pop() if idle else _Worker())
        shipped = cloudpickle.dumps(("function", function))
        for worker in team:
            worker.line.send_bytes(shipped)
            worker.take(queues, team)

        while busy := [worker for worker in team if worker.busy]:
            questions = {}
            ready = wait([worker.line for worker in busy])
            for worker in (worker for worker in busy if worker.line in ready):
                kind, content = worker.receive()
                if kind == "error":
                    raise content
                if kind == "question":
                    questions[worker.line] = content
                elif kind == "note":
                    listen(content)
                else:
                    job = worker.job
                    worker.take(queues, team)
                    yield job, content
            if questions and answer:
                for line, reply in zip(questions, answer(list(questions.values())), strict=True):
                    line.send(reply)
    finally:
        for worker in team:
            if idle is None or worker.busy:
                worker.end()
            else:
                idle.append(worker)


def ordered(
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    *,
    group: Callable[[Job], Hashable] = lambda job: None,
) -> list[Result]:
    """The results in the order of the jobs."""
    done = dict(run(lambda i: function(jobs[i]), range(len(jobs)), group=lambda i: group(jobs[i])))
    return [done[index] for index in range(len(jobs))]


def call(function: Callable[[], Result]) -> Result:
    """The result of one call in a worker."""
    ((_, result),) = run(lambda _: function(), ["its call"], workers=1)
    return result


def ask(question: Any) -> Any:
    _driver.send(("question", question))
    return _driver.recv()


def tell(note: Any) -> None:
    _driver.send(("note", note))


def _work(descriptor: int) -> None:
    global _driver
    _driver = Connection(descriptor)
    try:
        while True:
            kind, content = _driver.recv()
            if kind == "function":
                function = content
            else:
                _driver.send(("result", function(content)))
    except Exception as error:
        error.add_note(f"In a worker:\n{''.join(traceback.format_tb(error.__traceback__))}")
        with contextlib.suppress(OSError):  # the driver is gone
            _driver.send_bytes(cloudpickle.dumps(("error", error)))
    os._exit(1)  # OpenGL's finalisers only make noise
