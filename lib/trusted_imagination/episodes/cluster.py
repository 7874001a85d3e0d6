"""The driver's side of a rollout on a Dask cluster.

Each Dask worker runs one `node.serve`, and is handed a shard whenever it is idle. Episodes come
back one by one, so a lost worker costs only those in progress, and nodes need no shared disk.
"""

import contextlib
import logging
import math
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field

import distributed

from trusted_imagination._runtime.retries import Attempts
from trusted_imagination._runtime.workers import Event
from trusted_imagination.episodes import node
from trusted_imagination.episodes.agent import Models
from trusted_imagination.episodes.host import Resources
from trusted_imagination.episodes.records import Platform, Trial
from trusted_imagination.victims.protocol import Victim

ROUNDS = 4  # the most episodes in a shard, for each of its node's simulators


@dataclass
class _Node:
    address: str
    task: distributed.Future
    inbox: distributed.Queue
    capacity: int = 0  # known once it is ready
    idle: bool = False
    shard: list[Trial] = field(default_factory=list)  # what is left of it
    proven: bool = False  # it has finished an episode

    def dismiss(self) -> None:
        self.task.release()
        self.inbox.close()


class Cluster:
    """A `Player`, inside its `with`. The platform is that of the first worker to be ready."""

    platform: Platform

    def __init__(
        self,
        client: distributed.Client,
        models: Models,
        resources: Resources,
        *,
        watched: bool,
        load: Callable[[], Victim] | None,
    ) -> None:
        if not isinstance(client, distributed.Client):
            raise TypeError(f"`client` must be a `distributed.Client`, not {client!r:.60}.")
        if client.asynchronous or client.status != "running":
            raise ValueError("`client` must be running, and not asynchronous.")
        self._client = client
        shipped = models._replace(victim=None) if load else models  # type: ignore[arg-type]
        order = node.Order(shipped, load, node.Contents.of(models), resources, watched)
        with warnings.catch_warnings():
            # Scattered data would be lost with its workers. A task's stays with the scheduler.
            warnings.filterwarnings("ignore", "Sending large graph")
            self._parcel = client.submit(bytes, order.packed(), pure=False)
        self._outbox = distributed.Queue(client=client)
        self._nodes: dict[str, _Node] = {}  # by their inboxes' names
        self._pending: deque[Trial] = deque()
        self._attempts = Attempts(
            "See the cluster's logs. Its workers may need more memory or time."
        )
        self._empty = False

    @contextlib.contextmanager
    def opened(self) -> Iterator["Cluster"]:
        try:
            while not hasattr(self, "platform"):
                list(self._round())
            yield self
        except distributed.comm.CommClosedError as error:
            raise ConnectionError(
                "The Dask scheduler is gone. Finished episodes are kept: start another, and run "
                "this again."
            ) from error
        finally:
            for each in self._nodes.values():
                each.dismiss()
            self._parcel.release()
            self._outbox.close()

    def play(self, trials: Sequence[Trial]) -> Generator[Event, None, None]:
        # A shard of one task builds one scene.
        self._pending.extend(sorted(trials, key=lambda trial: trial.task))
        while self._pending or any(each.shard for each in self._nodes.values()):
            self._deal()
            yield from self._round()

    def _round(self) -> Iterator[Event]:
        time.sleep(node.POLL_SECONDS)
        present = self._client.nthreads()
        # Found before the outbox is read, which then holds their last episodes.
        gone = [
            name for name, x in self._nodes.items() if x.address not in present or x.task.done()
        ]
        messages = (each for some in self._outbox.get(batch=True) for each in pickle.loads(some))
        for sender, kind, trial, content in messages:
            if not (source := self._nodes.get(sender)):
                continue  # it was given up for lost
            if kind == "ready" and source.shard:  # it was restarted, at the same address
                self._bury(source)
            elif kind == "ready":
                self._welcome(source, *content)
            elif kind == "result":
                source.shard.remove(trial)
                source.proven = True
                yield Event(kind, trial, content)
            elif self._attempts.is_news(trial):
                yield Event(kind, trial, content)

        for name in self._nodes.keys() & gone:
            self._bury(self._nodes[name])
        for address in present.keys() - {each.address for each in self._nodes.values()}:
            inbox = distributed.Queue(client=self._client)
            given = self._parcel, inbox.name, self._outbox.name
            task = self._client.submit(node.serve, *given, workers=[address], pure=False)
            self._nodes[inbox.name] = _Node(address, task, inbox)
        if not present and not self._empty:
            logging.getLogger(__name__).warning("The cluster has no workers. Waiting for one.")
        self._empty = not present

    def _welcome(self, source: _Node, platform: Platform, capacity: int) -> None:
        self.platform = first = getattr(self, "platform", platform)
        if differences := [
            f"{name} {value!r}, not {getattr(first, name)!r}"
            for name, value in platform
            if value != getattr(first, name)
        ]:
            raise ValueError(
                f"A comparison never mixes platforms, but the Dask worker {source.address} has "
                f"{' and '.join(differences)}. Ask for nodes of one kind."
            )
        source.capacity, source.idle = capacity, True

    def _deal(self) -> None:
        """Shards shrink as the work runs out, so that nodes end together."""
        left = len(self._pending) + sum(len(each.shard) for each in self._nodes.values())
        for each in self._nodes.values():
            if each.idle and self._pending:
                size = max(
                    min(each.capacity, math.ceil(left / len(self._nodes))),
                    min(ROUNDS * each.capacity, len(self._pending) // (2 * len(self._nodes))),
                )
                each.shard = [self._pending.popleft() for _ in range(min(size, len(self._pending)))]
                each.idle = False
                each.inbox.put(pickle.dumps(each.shard))

    def _bury(self, lost: _Node) -> None:
        if lost.task.status in ("error", "cancelled"):
            with contextlib.suppress(distributed.KilledWorker):
                lost.task.result()  # a Python error is raised, never retried
        del self._nodes[lost.inbox.name]
        lost.dismiss()
        story = f"The Dask worker {lost.address} was lost"
        if lost.shard and not lost.proven:  # an allocation that runs out is no episode's fault
            self._attempts.lose(lost.shard[0], f"{story} during {lost.shard[0]}")
        elif not hasattr(self, "platform"):
            self._attempts.lose(None, f"{story} while it loaded the victim")
        else:
            logging.getLogger(__name__).warning("%s. Others take its episodes.", story)
        for trial in reversed(lost.shard):
            self._attempts.restart(trial)
            self._pending.appendleft(trial)
