"""Play episodes on this machine: the user's own, or one of a cluster's."""

import contextlib
import dataclasses
import functools
import logging
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from importlib.metadata import version
from typing import Annotated, Any, Protocol

import cloudpickle
from pydantic import Field

from trusted_imagination._runtime import memory, provenance, workers
from trusted_imagination._runtime.settings import Count, Settings
from trusted_imagination.episodes.agent import Agent, Models
from trusted_imagination.episodes.job import Differs, Job, loop_digest
from trusted_imagination.episodes.play import Decision, Request, play
from trusted_imagination.episodes.records import Episode, Platform, Trial
from trusted_imagination.episodes.streaming import agent_for
from trusted_imagination.identity import keys
from trusted_imagination.identity.victims import one_thread
from trusted_imagination.observations import device_name, device_of
from trusted_imagination.sim import assets, renderer
from trusted_imagination.victims.protocol import Victim

GPU_BATCH = 32


class Resources(Settings, frozen=True):
    workers: Count | None
    batch: Count | None
    timeout: Annotated[float, Field(gt=0)]


class Player(Protocol):
    platform: Platform

    def play(self, trials: Sequence[Trial]) -> Generator[workers.Event, None, None]:
        """Each trial's notes, of (request, steps), and then its episode. None comes twice."""


def local_platform(victim: Victim, batch: int) -> Platform:
    if hasattr(victim, "toy_scenes"):
        return Platform(device="cpu", batch=1, assets="toy", renderer="toy", simulator="toy")
    return Platform(
        device=device_name(victim),
        batch=batch,
        assets=assets.digest(),
        renderer=workers.call(renderer.describe),
        simulator=f"mujoco {version('mujoco')}",
    )


class Host:
    def __init__(
        self, models: Models, resources: Resources, *, watched: bool, shipped: bool = False
    ) -> None:
        """`shipped` says that no code of the user's takes part, which might hang or crash."""
        self._models, self._resources = models, resources
        self._watched, self._shipped = watched, shipped
        singly = models.large or device_of(models.victim).type == "cpu"
        self.platform = local_platform(
            models.victim, resources.batch or (1 if singly else GPU_BATCH)
        )
        self._agent = agent_for(models, self.platform.batch)
        self._in_workers = singly and self.platform.batch == 1 and not models.large

    def play(self, trials: Sequence[Trial]) -> Generator[workers.Event, None, None]:
        about: dict[str, Any] = {"platform": self.platform, "provenance": provenance.machine()}
        with memory.explained(self._advice()), contextlib.closing(self._events(trials)) as stream:
            for event in stream:
                if event.kind == "result":
                    event = event._replace(
                        content=Episode(trial=event.job, **about, **event.content)
                    )
                yield event

    def _events(self, trials: Sequence[Trial]) -> Generator[workers.Event, None, None]:
        """On a CPU each worker decides for itself. Otherwise the driver decides for all.

        With shipped code it also decides for the first worker, which then need not load torch.
        """
        if self.platform.simulator == "toy":
            yield from self._without_workers(trials)
            return
        if not self._in_workers:
            yield from self._run(trials, in_workers=False)
            return
        left, heard = dict.fromkeys(trials), Counter[Trial]()
        with contextlib.suppress(Differs):
            for event in self._run(trials, in_workers=True):
                heard[event.job] += event.kind == "note"
                if event.kind == "result":
                    del left[event.job]
                yield event
        if left:
            logging.getLogger(__name__).warning(
                "Workers cannot rebuild the victim, attackers or monitors as this process holds "
                "them, so it makes every decision itself. That uses one core."
            )
            for event in self._run(list(left), in_workers=False):
                heard[event.job] -= event.kind == "note"
                if event.kind != "note" or heard[event.job] < 0:
                    yield event

    def _parcel(self) -> bytes:
        opening = functools.partial(_checked, self._agent, keys.held(self._models))
        try:
            return cloudpickle.dumps(opening)
        except Exception as error:  # whatever an object raises to refuse
            raise Differs from error

    def _run(self, trials: Sequence[Trial], *, in_workers: bool) -> Iterator[workers.Event]:
        protocols = {x.treatment: self._agent.protocol(x.treatment) for x in trials}
        asking = Job(protocols, loop_digest(protocols), self._watched, None)

        def deciding() -> Job:
            return dataclasses.replace(asking, parcel=self._parcel())

        return workers.events(
            deciding() if in_workers and not self._shipped else asking,
            trials,
            workers=self._resources.workers,
            group=lambda trial: trial.task,
            answer=self._answer,
            timeout=self._resources.timeout,
            others=deciding if in_workers and self._shipped else None,
        )

    def _answer(self, requests: list[Request]) -> list[Decision]:
        # On one thread, as a worker would, so that the episodes are the same whoever decides.
        with one_thread() if self._in_workers else contextlib.nullcontext():
            return self._agent.answer(requests)

    def _without_workers(self, trials: Sequence[Trial]) -> Iterator[workers.Event]:
        for trial in trials:
            notes: list[tuple] = []
            protocol, note = self._agent.protocol(trial.treatment), notes.append
            outcome = play(trial, decide=self._agent, protocol=protocol, report=lambda *x: note(x))  # noqa: B023
            yield from (workers.Event("note", trial, each) for each in notes)
            yield workers.Event("result", trial, outcome)

    def _advice(self) -> str:
        if (batch := self.platform.batch) > 1:
            return (
                f"Lower `batch` from {batch}, to {batch // 2} say. It is part of the platform, so "
                "episodes of another batch are not reused."
            )
        return (
            "`batch` is already 1. Lower `workers`, whose renderers may share the GPU, or a "
            "planner's `candidates`; or use a larger GPU. Finished episodes are kept."
        )


def _checked(agent: Agent, theirs: keys.Held) -> Agent:
    """In a worker, whose imports may have given it other code or values than the driver has."""
    if not keys.held(agent.models).agrees(theirs):
        raise Differs
    return agent
