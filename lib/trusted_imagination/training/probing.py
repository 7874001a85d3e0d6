"""Take probes from the scripted expert's episodes."""

from collections.abc import Sequence

import numpy as np

from trusted_imagination import workers
from trusted_imagination.episodes.play import Eyes, Run, to_levels
from trusted_imagination.probes import SEED, Probe
from trusted_imagination.sim.tasks import ACTION_LEVELS, IMAGE_SIZE
from trusted_imagination.training import expert
from trusted_imagination.training.demonstrations import CHUNK


def _take(moment: tuple[int, int, int]) -> Probe:
    task, start, step = moment
    run, levels = Run(task, start, SEED, Eyes(IMAGE_SIZE, history=0)), []
    for now in range(step + CHUNK):
        if now == step:
            seen = (run.scene.state, *run.look())
        levels.append(to_levels(expert.advise(run.scene).action))
        run.scene.step(levels[-1] / ACTION_LEVELS)
    taken = np.array(levels, dtype=np.int8)
    return Probe(task, start, taken[:step], taken[step:], *seen)


def take_probes(moments: Sequence[tuple[int, int, int]]) -> list[Probe]:
    """One probe for each (task, start, step)."""
    done = dict(workers.run(_take, moments))
    return [done[moment] for moment in moments]
