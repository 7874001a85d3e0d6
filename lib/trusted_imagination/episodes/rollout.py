"""Play the episodes that a store lacks, and return them all."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from trusted_imagination import workers as pool
from trusted_imagination.choices import check_choice
from trusted_imagination.episodes import identity
from trusted_imagination.episodes.agent import Agent
from trusted_imagination.episodes.play import Eyes, Look, play
from trusted_imagination.episodes.records import Episode, Platform, Treatment, Trial
from trusted_imagination.episodes.store import Store
from trusted_imagination.observations import device_of
from trusted_imagination.settings import Attack, Count, Settings
from trusted_imagination.sim.tasks import MAX_STEPS, instruction
from trusted_imagination.victims.protocol import Planner, Victim

GPU_BATCH = 16


class _Resources(Settings, frozen=True):
    workers: Count | None
    batch: Count | None


def rollout(
    victim: Victim,
    *,
    task: int | Iterable[int] = 4,
    starts: int | Iterable[int] = range(20),
    condition: str | Iterable[str] = "clean",
    epsilon: float | Iterable[float] = 0.01,
    seed: int = 0,
    attack: Attack | Mapping[str, Any] | None = None,
    candidates: int = 4,
    max_steps: int = MAX_STEPS,
    store: str | Path | None = None,
    platform: str = "local",
    workers: int | None = None,
    batch: int | None = None,
    watch: Callable[[Look], object] | None = None,
    **unknown: object,
) -> pd.DataFrame:
    """Closed-loop episodes on LIBERO-10, one row each, for every combination of the settings.

    Each episode is stored as it ends and never played twice. All rows come from one platform:
    this machine's (`local`), a stored one's key, or `any` that holds them all, else this one.
    docs/api.md describes every argument and column.
    """
    for name in unknown:
        check_choice("parameter", name, rollout.__kwdefaults__ or {})
    _Resources.checked({"workers": workers, "batch": batch})
    if not isinstance(victim, Victim) or not isinstance(victim, Planner):
        raise TypeError(
            f"A rollout needs a victim with a planner, from `load_victim`, not {victim!r:.60}."
        )
    if victim.training:
        raise ValueError(
            "The victim is in training mode, where it is not repeatable. Call `.eval()`."
        )

    treatments = [
        Treatment.of(name, budget, attack, candidates)
        for name, budget in itertools.product(
            _many("condition", condition), _many("epsilon", epsilon)
        )
    ]
    shared = {
        "victim": victim.name,
        "weights": identity.weights_digest(victim),
        "code": identity.code_digest(victim),
        "seed": seed,
        "max_steps": max_steps,
    }
    combinations = itertools.product(_many("task", task), treatments, _many("starts", starts))
    trials = list(
        dict.fromkeys(
            Trial.checked(shared | {"task": t, "treatment": how, "start": start})
            for t, how, start in combinations
        )
    )
    for each in {trial.task for trial in trials}:
        victim.embed(instruction(each))  # refuses a task that the victim does not know

    kept = Store(store)
    complete = kept.platforms(trials)
    check_choice("platform for these episodes", platform, ["local", "any", *complete])
    if platform == "any":
        platform = complete[0] if complete else "local"
    if platform == "local":
        on_cpu = device_of(victim).type == "cpu"
        here = identity.local_platform(victim, batch or (1 if on_cpu else GPU_BATCH))
        platform = here.key
        if missing := [trial for trial in trials if not kept.path(trial, platform).exists()]:
            _measure(victim, missing, here, kept, workers, watch)
    return pd.DataFrame([kept.get(trial, platform).row() for trial in trials])


def _many(name: str, value: Any) -> list[Any]:
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not values:
        raise ValueError(f"`{name}` is empty. Give at least one value.")
    return values


def _measure(
    victim: Victim,
    trials: Sequence[Trial],
    platform: Platform,
    store: Store,
    workers: int | None,
    watch: Callable[[Look], object] | None,
) -> None:
    store.folder.mkdir(parents=True, exist_ok=True)  # fail now, not after the first episode
    agent = Agent(victim, platform.batch)
    # On a CPU each worker decides for itself. Otherwise the driver decides for all, in batches.
    alone = platform.device == "cpu" and platform.batch == 1
    job = functools.partial(
        play, decide=agent if alone else pool.ask, eyes=Eyes(victim.image_size, victim.history)
    )
    # Tasks stay together, as a scene is slow to build; long episodes go first, to end together.
    trials = sorted(trials, key=lambda trial: (trial.task, trial.treatment.attack is None))
    provenance = identity.provenance()
    longest = sum(trial.max_steps for trial in trials)
    with tqdm(desc=f"0/{len(trials)} episodes", total=longest, unit="step", mininterval=1) as bar:

        def listen(note: tuple[Look, int]) -> None:
            bar.update(note[1])
            if watch:
                watch(note[0])

        finished = pool.run(job, trials, workers=workers, answer=agent.answer, listen=listen)
        with contextlib.closing(finished):  # a notebook keeps tracebacks, and with them the workers
            for count, (trial, outcome) in enumerate(finished, 1):
                store.put(Episode(trial=trial, platform=platform, provenance=provenance, **outcome))
                bar.total -= trial.max_steps - len(outcome["levels"])
                bar.set_description(f"{count}/{len(trials)} episodes")
