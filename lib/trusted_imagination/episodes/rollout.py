"""Play the episodes that a store lacks, and return them all."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from numpy.typing import ArrayLike
from tqdm import tqdm

from trusted_imagination._runtime.choices import check_choice
from trusted_imagination._runtime.settings import Attack
from trusted_imagination._runtime.workers import TIMEOUT
from trusted_imagination.conditions import CONDITIONS
from trusted_imagination.defences import Alarm
from trusted_imagination.episodes import identity
from trusted_imagination.episodes.agent import Agent, Pattern
from trusted_imagination.episodes.host import Host, Lineup, Player, Resources
from trusted_imagination.episodes.play import Look
from trusted_imagination.episodes.records import Treatment, Trial
from trusted_imagination.episodes.store import Store
from trusted_imagination.sim.tasks import CAMERAS, MAX_STEPS, instruction
from trusted_imagination.victims.protocol import Denoiser, Planner, Policy, Streaming, Victim

if TYPE_CHECKING:
    from distributed import Client


def rollout(
    victim: Victim,
    *,
    task: int | Iterable[int] = 4,
    starts: int | Iterable[int] | None = range(20),
    condition: str | Iterable[str] = "clean",
    epsilon: float | Iterable[float] = 0.01,
    seed: int | Iterable[int] = 0,
    attack: Attack | Mapping[str, Any] | None = None,
    surrogate: Victim | None = None,
    pattern: ArrayLike | None = None,
    penalty: float | Iterable[float] | None = None,
    evades: Alarm | Sequence[Alarm] | float | None = None,
    gate: Alarm | Sequence[Alarm] | float | None = None,
    candidates: int = 4,
    max_steps: int = MAX_STEPS,
    store: str | Path | None = None,
    platform: str = "local",
    workers: int | None = None,
    batch: int | None = None,
    timeout: float = TIMEOUT,
    client: "Client | None" = None,
    load: Callable[[], Victim] | None = None,
    watch: Callable[[Look], object] | None = None,
    **unknown: object,
) -> pd.DataFrame:
    """Closed-loop episodes on LIBERO-10, one row each, for every combination of the settings.

    Each episode is stored as it ends and never played twice. All rows come from one platform:
    this machine's (`local`), a stored one's key, or `any` that holds them all, else this one.
    With a Dask `client`, its workers play, and `local` is their platform.
    docs/api.md describes every argument and column, and docs/scaling.md what survives what.
    """
    for name in unknown:
        check_choice("parameter", name, rollout.__kwdefaults__ or {})
    resources = Resources.checked({"workers": workers, "batch": batch, "timeout": timeout})
    if load is not None and (client is None or isinstance(load, Victim) or not callable(load)):
        raise ValueError("`load` is a function that gives the victim to each worker of a `client`.")
    for each in (victim, surrogate) if surrogate is not None else (victim,):
        _check_policy(each)
    patterns = {} if pattern is None else as_patterns([pattern], victim)
    more = {
        "surrogate": None if surrogate is None else identity.surrogate_name(surrogate),
        "pattern": next(iter(patterns), None),
        "evades": evades,
        "gate": gate,
    }
    plans = candidates if isinstance(victim, Planner) or isinstance(surrogate, Planner) else 1
    treatments = [
        Treatment.of(name, budget, attack, plans, penalty=weight, **more)
        for name, budget, weight in itertools.product(
            _many("condition", condition), _many("epsilon", epsilon), _many("penalty", penalty)
        )
    ]
    for treatment in treatments:
        _check_abilities(victim, surrogate, treatment)

    # Episodes that the surrogate has no part in are shared with runs that have none.
    codes = {
        helped: identity.code_digest(victim, surrogate if helped else None)
        for helped in {bool(how.surrogate) for how in treatments}
    }
    shared = {"victim": victim.name, "weights": identity.weights_digest(victim)}
    trials = list(
        dict.fromkeys(
            Trial.checked(
                shared
                | {"code": codes[bool(how.surrogate)], "max_steps": max_steps}
                | {"task": t, "treatment": how, "start": start, "seed": number}
            )
            for t, how, start, number in itertools.product(
                _many("task", task), treatments, _many("starts", starts), _many("seed", seed)
            )
        )
    )
    for index in {trial.task for trial in trials}:
        victim.embed(instruction(index))  # refuses a task that the victim does not know

    kept = Store(store)
    complete = kept.platforms(trials)
    check_choice("platform for these episodes", platform, ["local", "any", *complete])
    if platform == "any":
        platform = complete[0] if complete else "local"
    if platform == "local":
        lineup = Lineup(victim, surrogate, patterns)
        with _player(lineup, resources, watch is not None, client, load) as player:
            platform = player.platform.key
            if missing := kept.missing(trials, platform):
                _measure(player, missing, kept, watch)
    return pd.DataFrame([kept.get(trial, platform).row() for trial in trials])


def as_patterns(patterns: Iterable[ArrayLike], victim: Victim) -> dict[str, Pattern]:
    """Universal perturbations, each over its ε, by their digests."""
    tensors = [torch.as_tensor(each).detach().float().cpu().contiguous() for each in patterns]
    shape = (len(CAMERAS), 3, victim.image_size, victim.image_size)
    if any(each.shape != shape or not each.abs().max() <= 1 for each in tensors):
        raise ValueError(f"`pattern` is δ over ε: it needs shape {shape} and values in [-1, 1].")
    return {identity.pattern_digest(each): each for each in tensors}


def _check_policy(victim: Victim) -> None:
    if not isinstance(victim, Victim) or not isinstance(victim, Policy):
        raise TypeError(
            f"A rollout needs a victim that acts, from `load_victim`, not {victim!r:.60}."
        )
    if victim.training:
        raise ValueError(
            "The victim is in training mode, where it is not repeatable. Call `.eval()`."
        )


def _check_abilities(victim: Victim, surrogate: Victim | None, how: Treatment) -> None:
    if CONDITIONS[how.condition].needs_planner and not isinstance(victim, Planner):
        raise ValueError(f"`{how.condition}` needs a planner, and `{victim.name}` has none.")
    attacked = surrogate if how.surrogate and surrogate else victim
    for model, asked in (
        (victim, any(alarm.monitor == "detector" for alarm in how.gate)),
        (attacked, how.penalty is not None or any(x.monitor == "detector" for x in how.evades)),
    ):
        if asked and not isinstance(model, Denoiser):
            raise ValueError(f"The detector needs a denoiser, and `{model.name}` has none.")
    ours, theirs = (Agent(each, batch=1).eyes for each in (victim, attacked))
    plain = ours.size % theirs.size == 0 and not (theirs.history or theirs.joints)
    if not (ours == theirs or plain) or (how.surrogate and isinstance(victim, Streaming)):
        raise ValueError(
            "A surrogate must look as the victim does, or take the present frames alone, at a "
            "size that divides the victim's. A streaming victim takes no surrogate."
        )


def _many(name: str, value: Any) -> list[Any]:
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not values:
        raise ValueError(f"`{name}` is empty. Give at least one value.")
    return values


def _player(
    lineup: Lineup,
    resources: Resources,
    watched: bool,
    client: "Client | None",
    load: Callable[[], Victim] | None,
) -> contextlib.AbstractContextManager[Player]:
    if client is None:
        return contextlib.nullcontext(Host(lineup, resources, watched=watched))
    try:
        from trusted_imagination.episodes.cluster import Cluster
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            '`client` needs Dask: pip install "trusted-imagination[cluster]".', name=error.name
        ) from error
    return Cluster(client, lineup, resources, watched=watched, load=load).opened()


def _measure(
    player: Player, trials: Sequence[Trial], store: Store, watch: Callable[[Look], object] | None
) -> None:
    store.check_writable()  # fail now, not after the first episode
    # Long episodes go first, so that workers end together.
    trials = sorted(trials, key=lambda trial: trial.treatment.attack is None)
    count, longest = 0, sum(trial.max_steps for trial in trials)
    with (
        tqdm(desc=f"0/{len(trials)} episodes", total=longest, unit="step", mininterval=1) as bar,
        # A notebook keeps tracebacks, and with them the workers.
        contextlib.closing(player.play(trials)) as stream,
    ):
        for kind, trial, content in stream:
            if kind == "note":
                look, steps = content
                bar.update(steps)
                if watch:
                    watch(look)
            elif kind == "result":
                store.add(content)
                count += 1
                bar.total -= trial.max_steps - len(content.levels)
                bar.set_description(f"{count}/{len(trials)} episodes", refresh=False)
