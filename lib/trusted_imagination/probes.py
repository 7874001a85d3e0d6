"""Frozen observations, so that latent experiments need no simulator and no renderer."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from trusted_imagination._runtime import files, workers
from trusted_imagination._runtime.faults import History
from trusted_imagination.episodes.play import ObservationSpec, Run
from trusted_imagination.sim.tasks import ACTION_LEVELS, Actions, Proprio

FORMAT = 1
SEED = 0


class Probe(NamedTuple):
    """A moment of a scripted episode, with all it takes to render it again."""

    task: int
    start: int
    before: Int[np.ndarray, "steps 7"]  # the action levels that lead here
    after: Int[np.ndarray, "5 7"]  # and the expert's next five
    state: Float[np.ndarray, " state"]  # as LIBERO flattens it
    pixels: History
    proprio: Proprio

    @property
    def actions(self) -> Actions:
        return self.after / ACTION_LEVELS

    def rendered(self, spec: ObservationSpec, chunk: int) -> Self:
        """In a worker: the same moment, for another victim, or from this machine's renderer."""
        run = Run(self.task, self.start, SEED, spec)
        pixels, proprio = run.replay(self.before / ACTION_LEVELS, chunk)
        return self._replace(pixels=pixels, proprio=proprio, state=run.scene.state)


def render(probes: Sequence[Probe], spec: ObservationSpec, chunk: int = 5) -> list[Probe]:
    """The probes for a victim that needs history, or frames of another size."""
    return workers.ordered(
        lambda probe: probe.rendered(spec, chunk), probes, group=lambda probe: probe.task
    )


def save(probes: Sequence[Probe], path: Path) -> None:
    arrays = {
        f"{i}/{key}": value
        for i, probe in enumerate(probes)
        for key, value in probe._asdict().items()
    }
    with files.replacing(path) as file:
        np.savez_compressed(file, allow_pickle=False, format=FORMAT, count=len(probes), **arrays)


def load(path: Path) -> list[Probe]:
    with np.load(files.pulled(path), allow_pickle=False) as arrays:
        if arrays.get("format") != FORMAT:
            raise ValueError(f"{path} does not hold probes of format {FORMAT}.")
        return [
            Probe(*(arrays[f"{index}/{key}"][()] for key in Probe._fields))
            for index in range(arrays["count"])
        ]
