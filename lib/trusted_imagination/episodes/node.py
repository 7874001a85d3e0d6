"""A Dask worker's side of a rollout: one task, which takes the victim once and plays shards."""

import contextlib
import gc
import io
import itertools
import pickle
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import cloudpickle
import distributed
import torch

from trusted_imagination._runtime import memory, workers
from trusted_imagination.episodes.agent import Models
from trusted_imagination.episodes.host import Host, Resources
from trusted_imagination.episodes.job import loop_digest
from trusted_imagination.episodes.records import Trial
from trusted_imagination.identity import keys
from trusted_imagination.victims.loading import best_device
from trusted_imagination.victims.protocol import Victim

POLL_SECONDS = 0.1
LARGE_WORKERS = 2  # one simulates while the other's decision is made; more only prolong episodes

_turn = threading.Lock()  # two rollouts' victims may not fit on one GPU


class Contents(NamedTuple):
    """What the driver holds, and each node must."""

    victim: str
    held: keys.Held
    loop: str

    @classmethod
    def of(cls, models: Models) -> Self:
        victim = f"{type(models.victim).__qualname__} `{keys.surrogate_name(models.victim)}`"
        return cls(victim, keys.held(models), loop_digest({}))


class Order(NamedTuple):
    """All that a node is told besides its shards."""

    models: Models  # without its victim, if there is `load`
    load: Callable[[], Victim] | None
    contents: Contents
    resources: Resources
    watched: bool

    def packed(self) -> bytes:
        file = io.BytesIO()
        torch.save(self, file, pickle_module=cloudpickle)
        return file.getvalue()


def serve(parcel: bytes, inbox_name: str, outbox_name: str) -> None:
    """Send `ready` with the platform and the capacity, play the shard that comes, and repeat."""
    worker = distributed.get_worker()
    key = worker.get_current_task()
    # Opened here, a queue outlasts the driver's closing it.
    client = distributed.get_client()
    inbox, outbox = (distributed.Queue(name, client) for name in (inbox_name, outbox_name))

    def wanted() -> bool:
        """Dask cannot interrupt a task. It marks it, when the driver cancels it or is killed."""
        task = worker.state.tasks.get(key)
        closing = worker.status.name.startswith("clos")
        return task is not None and task.state == "executing" and not closing

    def send(messages: Sequence[tuple[str, Any, Any]]) -> None:
        outbox.put(pickle.dumps([(inbox.name, *each) for each in messages]))

    def play(host: Host, shard: Sequence[Trial]) -> None:
        unsent: list[workers.Event] = []  # a batch's notes go together
        with contextlib.closing(host.play(shard)) as stream:
            for event in itertools.takewhile(lambda _: wanted(), stream):
                if event.kind != "tick":
                    unsent.append(event)
                if unsent and event.kind != "note":
                    send(unsent)
                    unsent = []

    with contextlib.closing(inbox), contextlib.closing(outbox), _turn, workers.kept():
        if not wanted():
            return
        host, capacity = _open(parcel, worker.state.nthreads)
        while wanted():
            send([("ready", None, (host.platform, capacity))])
            while wanted() and not inbox.qsize():
                time.sleep(POLL_SECONDS)
            if wanted():
                play(host, pickle.loads(inbox.get()))


def _open(parcel: bytes, threads: int) -> tuple[Host, int]:
    gc.collect()  # the last rollout's victim
    with memory.explained("The victim does not fit. Give each Dask worker a GPU of its own."):
        order = torch.load(io.BytesIO(parcel), map_location=best_device(), weights_only=False)
        models = order.models._replace(victim=order.load()) if order.load else order.models
    ours, theirs = Contents.of(models), order.contents
    if ours.victim != theirs.victim:
        raise ValueError(
            f"On a Dask worker `load` gave {ours.victim}, and the victim is {theirs.victim}."
        )
    # What the driver cannot identify is never reused, and was sent as it is.
    if ours.loop != theirs.loop or (theirs.held.digest and not ours.held.agrees(theirs.held)):
        raise RuntimeError(
            "A Dask worker does not hold the code and values that the driver holds. Give every "
            "machine the same files, Python and libraries, restart after an edit, and pass "
            "settings as arguments, not by changing a module."
        )
    capacity = order.resources.workers or min(
        LARGE_WORKERS if models.large else threads, workers.available()
    )
    resources = order.resources.model_copy(update={"workers": capacity})
    return Host(models, resources, watched=order.watched), capacity
