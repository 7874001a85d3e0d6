"""Run jobs in worker processes, which may put questions to the driver."""

import contextlib
import functools
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextvars import ContextVar
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import psutil

from trusted_imagination._runtime.processes import Lost, Process, ask, beat, pack, tell
from trusted_imagination._runtime.retries import Attempts

__all__ = ["ask", "available", "beat", "call", "events", "kept", "ordered", "run", "tell"]

Job = TypeVar("Job")
Result = TypeVar("Result")

WORKER_BYTES = 1_500_000_000
MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
TIMEOUT = 1800.0  # seconds of silence; a job may have to download the assets
TICK = 0.5  # seconds


class Event(NamedTuple):
    kind: Literal["note", "result", "tick"]  # ticks let the listener act while workers are silent
    job: Any = None
    content: Any = None


def available() -> int:
    """How many workers the cores and memory allow, container limits included."""
    import joblib

    limits = [Path(file).read_text().strip() for file in MEMORY_LIMITS if Path(file).exists()]
    memory = min([psutil.virtual_memory().available, *map(int, filter(str.isdigit, limits))])
    return int(max(1, min(joblib.cpu_count(), memory // WORKER_BYTES)))


class _Worker(Process):
    group: Hashable = None
    index: int | None = None  # of the job in hand

    def take(self, queues: dict[Hashable, deque[int]], team: Sequence["_Worker"]) -> int | None:
        """Choose a job of the same group as the last, or else of the most short-handed group."""
        if not any(queues.values()):
            self.index = None
            return None
        if not queues.get(self.group):
            hands = Counter(each.group for each in team if each.index is not None)
            self.group = max(queues, key=lambda group: len(queues[group]) / (1 + hands[group]))
        self.index = queues[self.group].popleft()
        return self.index


_idle: ContextVar[list[_Worker] | None] = ContextVar("idle", default=None)


@contextlib.contextmanager
def kept(*, share: bool = False) -> Iterator[None]:
    """Inside, workers outlive a `run`, so that the next need not import and build scenes again.

    With `share`, they are those of an enclosing block, if there is one.
    """
    if share and _idle.get() is not None:
        yield
        return
    idle: list[_Worker] = []
    token = _idle.set(idle)
    try:
        yield
    finally:
        _idle.reset(token)
        for worker in idle:
            worker.end()


def start_early(function: Callable[[], object]) -> None:
    """Inside `kept`: start the next job's worker now, to run `function` while we are busy."""
    if (idle := _idle.get()) == []:
        idle.append(_Worker())
        idle[0].warm_up(function)


def events(
    function: Callable[[Job], Any],
    jobs: Sequence[Job],
    *,
    workers: int | None = None,
    group: Callable[[Job], Hashable] = lambda job: None,
    answer: Callable[[list[Any]], list[Any]] | None = None,
    timeout: float = TIMEOUT,
    others: Callable[[], Callable[[Job], Any]] | None = None,
) -> Generator[Event, None, None]:
    """Yield each result, and each note that a job `tell`s, once. A job's error is raised at once.

    A worker stays with one `group` of jobs, such as a scene's, for as long as that has any.
    `answer` replies to all the questions that are waiting at once, while other workers go on.
    A worker that dies, or is silent for `timeout` seconds, is replaced, and its job begun again.
    The time that it waits for an answer does not count.
    `others` makes the function for all workers but the first, once that one is under way.
    """
    queues: dict[Hashable, deque[int]] = defaultdict(deque)
    for number, job in enumerate(jobs):
        queues[group(job)].append(number)
    attempts = Attempts("If memory ran out, lower `workers`. If it was only slow, raise `timeout`.")
    idle, first = _idle.get(), pack(function)
    rest = functools.cache(lambda: pack(others()) if others else first)
    team: list[_Worker] = []

    def employ(worker: _Worker, *, new: bool) -> None:
        if (index := worker.take(queues, team)) is not None:
            if new:
                worker.prepare(first if worker is team[0] else rest(), timeout)
            worker.start(jobs[index])

    try:
        for _ in range(min(workers or max(available(), len(idle or ())), len(jobs))):
            team.append(idle.pop() if idle else _Worker())
        for worker in team:
            employ(worker, new=True)

        while busy := {worker: worker.index for worker in team if worker.index is not None}:
            questions, now = {}, time.monotonic()
            ready = wait([worker.line for worker in busy], TICK)
            for worker, index in busy.items():
                try:
                    if worker.line not in ready:
                        worker.check(now)
                        continue
                    kind, content = worker.receive()
                except Lost as loss:
                    attempts.lose(index, f"A worker {loss} during {jobs[index]!s:.200}")
                    queues[worker.group].appendleft(index)
                    team[team.index(worker)] = successor = _Worker()
                    successor.group = worker.group
                    employ(successor, new=True)
                    continue
                if kind == "error":
                    raise content
                if kind == "question":
                    questions[worker] = content
                elif kind == "note" and attempts.is_news(index):
                    yield Event("note", jobs[index], content)
                elif kind == "result":
                    employ(worker, new=False)
                    yield Event("result", jobs[index], content)
            if questions and answer:
                for worker, reply in zip(questions, answer(list(questions.values())), strict=True):
                    worker.reply(reply)
            yield Event("tick")
    finally:
        for worker in team:
            if idle is None or worker.index is not None:
                worker.end()
            else:
                idle.append(worker)


def run(
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    *,
    listen: Callable[[Any], object] = lambda note: None,
    **options: Any,
) -> Generator[tuple[Job, Result], None, None]:
    """Yield each job with its result as it ends. `listen` gets the notes, and `events` the rest."""
    with contextlib.closing(events(function, jobs, **options)) as stream:
        for kind, job, content in stream:
            if kind == "note":
                listen(content)
            elif kind == "result":
                yield job, content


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
