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
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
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


def run(
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    *,
    workers: int | None = None,
    answer: Callable[[list[Any]], list[Any]] | None = None,
    listen: Callable[[Any], object] = lambda note: None,
) -> Generator[tuple[Job, Result], None, None]:
    """Yield each job with its result as it ends. A job's error, or a worker's death, is raised.

    `answer` replies to all the questions that are waiting at once, while other workers go on.
    `listen` receives what workers `tell`.
    """
    waiting = deque(jobs)
    with contextlib.ExitStack() as stack:
        count = min(workers or available(), len(jobs))
        processes = dict(stack.enter_context(_worker()) for _ in range(count))
        shipped = cloudpickle.dumps(function)
        busy = {}
        for line in processes:
            line.send_bytes(shipped)
            busy[line] = waiting.popleft()
            line.send(busy[line])

        while busy:
            questions = {}
            ready = wait(list(busy))
            for line in [line for line in busy if line in ready]:
                try:
                    kind, content = line.recv()
                except (EOFError, ConnectionError):
                    raise RuntimeError(
                        f"A worker died (exit code {processes[line].wait()}) during {busy[line]}. "
                        "If memory ran out, use fewer workers."
                    ) from None
                if kind == "error":
                    raise content
                if kind == "question":
                    questions[line] = content
                elif kind == "note":
                    listen(content)
                else:
                    job = busy.pop(line)
                    if waiting:
                        busy[line] = waiting.popleft()
                        line.send(busy[line])
                    yield job, content
            if questions and answer:
                for line, reply in zip(questions, answer(list(questions.values())), strict=True):
                    line.send(reply)


def call(function: Callable[[], Result]) -> Result:
    """The result of one call in a worker of its own."""
    ((_, result),) = run(lambda _: function(), ["its call"], workers=1)
    return result


def ask(question: Any) -> Any:
    _driver.send(("question", question))
    return _driver.recv()


def tell(note: Any) -> None:
    _driver.send(("note", note))


@contextlib.contextmanager
def _worker() -> Iterator[tuple[Connection, subprocess.Popen[bytes]]]:
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as w; w._work({theirs.fileno()})"],
            env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # Ctrl-C reaches the driver, which ends its workers
        )
    try:
        with Connection(ours.detach()) as line:
            yield line, process
    finally:
        process.kill()
        process.wait()


def _work(descriptor: int) -> None:
    global _driver
    _driver = Connection(descriptor)
    try:
        function = _driver.recv()
        while True:
            _driver.send(("result", function(_driver.recv())))
    except Exception as error:
        error.add_note(f"In a worker:\n{''.join(traceback.format_tb(error.__traceback__))}")
        with contextlib.suppress(OSError):  # the driver is gone
            _driver.send_bytes(cloudpickle.dumps(("error", error)))
    os._exit(1)  # OpenGL's finalisers only make noise
