"""An episode as a worker's job. Like `play`, it needs no torch of its own."""

import functools
import importlib
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from trusted_imagination._runtime import files, workers
from trusted_imagination.episodes import play
from trusted_imagination.episodes.play import Decision, Protocol, Request
from trusted_imagination.episodes.records import Treatment, Trial
from trusted_imagination.identity import values
from trusted_imagination.sim import renderer


class Differs(Exception):
    """A worker does not hold the victim, attackers and monitors that its caller holds."""


def loop_digest(protocols: Mapping[Treatment, Protocol]) -> str:
    """Of the code that always runs in a worker: the loop as it is in memory, and the simulator."""
    simulator = files.code_hash(map(str, sorted((files.PACKAGE / "sim").glob("*.py"))))
    return files.digest([values.digest((play.play, [*protocols.values()])).held, simulator])


def import_simulator() -> None:
    renderer.describe()  # which must choose the driver before MuJoCo is imported
    importlib.import_module("trusted_imagination.sim.scene")


@dataclass
class Job:
    protocols: Mapping[Treatment, Protocol]
    loop: str  # the caller's `loop_digest`
    watched: bool
    parcel: bytes | None  # a pickled function that checks and returns the agent; or ask the driver

    def __call__(self, trial: Trial) -> dict[str, Any]:
        def report(request: Request, steps: int) -> None:
            workers.tell((request if self.watched else None, steps))

        protocol = self.protocols[trial.treatment]
        return play.play(trial, decide=self._decide, protocol=protocol, report=report)

    @functools.cached_property
    def _decide(self) -> Callable[[Request], Decision]:
        if loop_digest(self.protocols) != self.loop:
            raise RuntimeError(
                "A worker's episode loop or simulator is not the one that this process holds. It "
                "was patched, or its file was edited while in use. Restart Python."
            )
        if self.parcel is None:
            return workers.ask
        try:
            agent = pickle.loads(self.parcel)()
        except Exception as error:  # the driver will decide, and raise it if it is a real one
            raise Differs from error

        def decide(request: Request) -> Decision:
            workers.beat()  # the episode that lends its imagination sends no notes
            return agent(request)

        return decide
