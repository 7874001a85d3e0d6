"""Take probes from the scripted expert's episodes."""

import itertools

from trusted_imagination._runtime import workers
from trusted_imagination.episodes.play import ObservationSpec, Run
from trusted_imagination.probes import SEED, Probe
from trusted_imagination.sim.tasks import ACTION_LEVELS, IMAGE_SIZE, instruction
from trusted_imagination.training.demonstrations import CHUNK
from trusted_imagination.training.plans import LESSONS
from trusted_imagination.training.solo import solve

# How far through its episode each start's probe is taken. In the three earliest the hand has yet
# to commit to an object, so another instruction changes what comes next. The order is mixed, so
# that the first few starts are already a spread.
FRACTIONS = (0.03, 0.55, 0.25, 0.85, 0.0, 0.4, 0.7, 0.06, 0.15, 0.95)


def take_probe(task: int, start: int) -> Probe:
    """In a worker: play the episode to learn its length, then replay it up to the moment."""
    spec, lesson = ObservationSpec(IMAGE_SIZE, history=0), LESSONS[instruction(task)]
    taken = solve(Run(task, start, SEED, spec).scene, lesson)
    if taken is None:
        raise RuntimeError(f"The expert fails task {task} from start {start}.")
    step = CHUNK * round(FRACTIONS[start % len(FRACTIONS)] * (len(taken) // CHUNK - 1))
    run = Run(task, start, SEED, spec)
    pixels, proprio = run.replay(taken[:step] / ACTION_LEVELS, CHUNK)
    before, after = taken[:step], taken[step : step + CHUNK]
    return Probe(task, start, before, after, run.scene.state, pixels, proprio)


def take_probes(tasks: list[int], starts: int, first: int = 0) -> list[Probe]:
    """One probe from each of `starts` starts of each task, counting from start `first`."""
    jobs = list(itertools.product(tasks, range(first, first + starts)))
    return workers.ordered(lambda job: take_probe(*job), jobs, group=lambda job: job[0])
