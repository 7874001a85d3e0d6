"""Play episodes on this machine: the user's own, or one of a cluster's."""

import contextlib
import sys
from collections.abc import Generator, Mapping, Sequence
from typing import Annotated, NamedTuple, Protocol

from pydantic import Field

from trusted_imagination._runtime import memory, workers
from trusted_imagination._runtime.settings import Count, Settings
from trusted_imagination.episodes import identity, sources
from trusted_imagination.episodes.agent import Agent, Pattern
from trusted_imagination.episodes.job import Job
from trusted_imagination.episodes.records import Episode, Platform, Trial
from trusted_imagination.episodes.streaming import StreamingAgent
from trusted_imagination.observations import device_of
from trusted_imagination.victims.protocol import Streaming, Victim

GPU_BATCH = 32
LOOP = [f"trusted_imagination.{p.removesuffix('.py').replace('/', '.')}" for p in identity.MODULES]

sources.current([*LOOP, StreamingAgent.__module__])  # as they are imported


class Resources(Settings, frozen=True):
    workers: Count | None
    batch: Count | None
    timeout: Annotated[float, Field(gt=0)]


class Lineup(NamedTuple):
    """What trials name by its digest."""

    victim: Victim
    surrogate: Victim | None
    patterns: Mapping[str, Pattern]

    @property
    def models(self) -> list[Victim]:
        return [each for each in (self.victim, self.surrogate) if each is not None]

    @property
    def large(self) -> bool:
        return any(each.large for each in self.models)

    def agent(self, batch: int) -> Agent:
        kind = StreamingAgent if isinstance(self.victim, Streaming) else Agent
        return kind(self.victim, batch, self.surrogate, self.patterns)

    def sources(self) -> dict[str, str]:
        kinds = {type(layer) for model in self.models for layer in model.modules()}
        homes = {base.__module__ for kind in kinds for base in kind.__mro__}
        given = {"torch", *sys.stdlib_module_names}
        own = sorted(name for name in homes if name.partition(".")[0] not in given)
        return sources.current([*LOOP, StreamingAgent.__module__, *own])


class Player(Protocol):
    platform: Platform

    def play(self, trials: Sequence[Trial]) -> Generator[workers.Event, None, None]:
        """Each trial's notes, of (look, steps), and then its episode. None comes twice."""


class Host:
    def __init__(self, lineup: Lineup, resources: Resources, *, watched: bool) -> None:
        self._lineup, self._resources, self._watched = lineup, resources, watched
        singly = lineup.large or device_of(lineup.victim).type == "cpu"
        batch = resources.batch or (1 if singly else GPU_BATCH)
        self.platform = identity.local_platform(lineup.victim, batch)
        self._agent, self._sources = lineup.agent(batch), lineup.sources()

    def play(self, trials: Sequence[Trial]) -> Generator[workers.Event, None, None]:
        agent, platform, provenance = self._agent, self.platform, identity.provenance()
        # On a CPU each worker decides for itself, unless the victim is too large to be copied.
        # Otherwise the driver decides for all, in batches.
        if platform.device == "cpu" and platform.batch == 1 and not self._lineup.large:
            job = Job(agent, agent.eyes, self._watched, self._sources)
        else:
            loop = {name: each for name, each in self._sources.items() if name in LOOP}
            job = Job(None, agent.eyes, self._watched, loop)
        stream = workers.events(
            job,
            trials,
            workers=self._resources.workers,
            group=lambda trial: trial.task,
            answer=agent.answer,
            timeout=self._resources.timeout,
        )
        with memory.explained(self._advice()), contextlib.closing(stream):
            for event in stream:
                if event.kind == "result":
                    about = {"trial": event.job, "platform": platform, "provenance": provenance}
                    event = event._replace(content=Episode(**about, **event.content))
                yield event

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
