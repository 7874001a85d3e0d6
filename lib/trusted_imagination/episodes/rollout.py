"""Play the episodes that a store lacks, and return them all."""

import contextlib
import itertools
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from numpy.typing import ArrayLike
from tqdm import tqdm

from trusted_imagination._runtime import provenance, workers
from trusted_imagination._runtime.choices import check_choice
from trusted_imagination._runtime.settings import Attack
from trusted_imagination.conditions import Condition
from trusted_imagination.defences import Alarm
from trusted_imagination.episodes import recall
from trusted_imagination.episodes.host import Host, Player, Resources
from trusted_imagination.episodes.job import import_simulator
from trusted_imagination.episodes.play import Request
from trusted_imagination.episodes.records import Episode, Trial
from trusted_imagination.episodes.store import Store
from trusted_imagination.episodes.trials import Design, design
from trusted_imagination.sim.tasks import MAX_STEPS
from trusted_imagination.victims.protocol import Monitor, Victim

if TYPE_CHECKING:
    from distributed import Client

Played = dict[Trial, dict[str, Episode]]  # by platform
SHARED = ("store", "platform", "workers", "batch", "timeout", "client", "load", "watch")


def rollout(
    victim: Victim,
    *,
    task: int | Iterable[int] = 4,
    starts: int | Iterable[int] | None = range(20),
    condition: str | Condition | Iterable[str | Condition] = "clean",
    epsilon: float | Iterable[float] = 0.01,
    seed: int | Iterable[int] = 0,
    attack: Attack | Mapping[str, Any] | str | None = None,
    surrogate: Victim | None = None,
    pattern: ArrayLike | None = None,
    penalty: float | Iterable[float] | None = None,
    evades: Alarm | Sequence[Alarm] | float | None = None,
    gate: Alarm | Sequence[Alarm] | float | None = None,
    monitors: Mapping[str, Monitor] | None = None,
    candidates: int = 4,
    max_steps: int = MAX_STEPS,
    store: str | Path | None = None,
    platform: str = "local",
    workers: int | None = None,
    batch: int | None = None,
    timeout: float = workers.TIMEOUT,
    client: "Client | None" = None,
    load: Callable[[], Victim] | None = None,
    watch: Callable[[Request], object] | None = None,
    **unknown: object,
) -> pd.DataFrame:
    """Closed-loop episodes on LIBERO-10, one row each, for every combination of the settings.

    Each episode is stored as it ends, and reused if playing it again would give the same one.
    `platform` is this machine (`local`), a stored one's key, or for each start `any` that holds
    all its conditions, else this one. With a Dask `client`, `local` is its workers' platform.
    docs/api.md describes every argument and column, and docs/scaling.md what survives what.
    """
    settings = {name: x for name, x in locals().items() if name not in ("victim", "unknown")}
    for name in unknown:
        check_choice("parameter", name, settings)
    return paired(victim, [{}], **settings)[0]


@workers.kept(share=True)  # the worker that names the renderer goes on to play
@torch.inference_mode(False)  # attacks need gradients, whatever the caller has set
def paired(
    victim: Victim,
    variants: Sequence[Mapping[str, Any]],
    /,
    *,
    packed: Iterable[Episode] = (),
    prefer: Collection[str] = (),
    **shared: Any,
) -> list[pd.DataFrame]:
    """`rollout(victim, **shared | variant)` for each variant, with one platform for each start.

    The `packed` episodes that have these settings enter the store first. Where the store has a
    choice, the episodes named in `prefer` are taken.
    """
    defaults = rollout.__kwdefaults__ or {}
    for name in shared:
        check_choice("parameter", name, defaults)
    for name in itertools.chain(*variants):
        check_choice("parameter of a variant", name, [x for x in defaults if x not in SHARED])
    shared = defaults | shared
    resources = Resources.checked({name: shared.pop(name) for name in Resources.model_fields})
    folder, platform, client, load, watch = (shared.pop(name) for name in SHARED if name in shared)
    if load is not None and (client is None or isinstance(load, Victim) or not callable(load)):
        raise ValueError("`load` is a function that gives the victim to each worker of a `client`.")

    if platform == "local" and client is None and not hasattr(victim, "toy_scenes"):
        workers.start_early(import_simulator)
    store, count = Store(folder), 0
    designs = [design(victim, **shared | dict(variant)) for variant in variants]
    asked = {x.model_copy(update={"code": ""}) for each in designs for x in each.trials}
    for episode in packed:
        if episode.trial.model_copy(update={"code": ""}) in asked:  # format 1 has other codes
            store.add(episode)
    found: Played = {
        trial: {x.platform.key: x for x in sorted(some, key=lambda x: (x.name in prefer, x.kept))}
        for each in designs
        for trial, some in each.stored(store).items()
    }
    chosen = _platforms(found, platform, prefer)
    for each in designs:
        recall.remember(each.models, each.trials)
        if here := [trial for trial in each.trials if trial not in chosen]:
            with _player(each, resources, watch is not None, client, load) as player:
                local = player.platform.key
                if missing := [trial for trial in here if local not in found[trial]]:
                    _measure(player, missing, each, store, watch, found)
            chosen |= dict.fromkeys(here, local)
            count += len(missing)

    counts = {"played": count, "reused": len(found) - count}
    print("Episodes: {played} played, {reused} reused.".format(**counts), file=sys.stderr)
    for reason in {key.unidentified for each in designs for key in each.keys.values()} - {None}:
        print(f"They will not be reused: their code holds {reason}.", file=sys.stderr)
    tables = [pd.DataFrame([found[x][chosen[x]].row() for x in each.trials]) for each in designs]
    for table in tables:
        table.attrs |= counts
    return tables


def _platforms(found: Played, wanted: str, prefer: Collection[str]) -> dict[Trial, str]:
    """The stored platform for each trial that is not left to this one."""
    starts = defaultdict(list)
    for trial in found:
        starts[trial.task, trial.start, trial.seed].append(trial)
    complete = [set.intersection(*({*found[x]} for x in trials)) for trials in starts.values()]
    everywhere = sorted(set.intersection(*complete))
    check_choice("platform for these episodes", wanted, ["local", "any", *everywhere])
    if wanted != "any":
        return {} if wanted == "local" else dict.fromkeys(found, wanted)
    held = Counter(itertools.chain(*complete))
    chosen: dict[Trial, str] = {}
    for trials, keys in zip(starts.values(), complete, strict=True):
        # The preferred episodes' platform, or else the one that has the most starts.
        ranks = {
            x: (sum(found[t][x].name in prefer for t in trials), held[x]) for x in sorted(keys)
        }
        chosen |= dict.fromkeys(trials, max(ranks, key=ranks.__getitem__)) if keys else {}
    return chosen


def _player(
    design: Design,
    resources: Resources,
    watched: bool,
    client: "Client | None",
    load: Callable[[], Victim] | None,
) -> contextlib.AbstractContextManager[Player]:
    if client is None:
        shipped = all(key.shipped for key in design.keys.values())
        return contextlib.nullcontext(
            Host(design.models, resources, watched=watched, shipped=shipped)
        )
    try:
        from trusted_imagination.episodes.cluster import Cluster
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            '`client` needs Dask: pip install "trusted-imagination[cluster]".', name=error.name
        ) from error
    return Cluster(client, design.models, resources, watched=watched, load=load).opened()


def _measure(
    player: Player,
    trials: Sequence[Trial],
    design: Design,
    store: Store,
    watch: Callable[[Request], object] | None,
    found: Played,
) -> None:
    store.check_writable()  # fail now, not after the first episode
    # Long episodes go first, so that workers end together.
    trials = sorted(trials, key=lambda trial: trial.treatment.attack is None)
    commit = {"commit": provenance.commit()}
    count, longest = 0, sum(trial.max_steps for trial in trials)
    with (
        tqdm(desc=f"0/{len(trials)} episodes", total=longest, unit="step", mininterval=1) as bar,
        # A notebook keeps tracebacks, and with them the workers.
        contextlib.closing(player.play(trials)) as stream,
    ):
        for kind, trial, content in stream:
            if kind == "note":
                request, steps = content
                bar.update(steps)
                if watch:
                    watch(request)
            elif kind == "result":
                known = {"response": design.keys[trial.treatment].response}
                episode = content.model_copy(
                    update=known | {"provenance": content.provenance | commit}
                )
                store.add(episode)
                found[trial][episode.platform.key] = episode
                count += 1
                bar.total -= trial.max_steps - len(content.levels)
                bar.set_description(f"{count}/{len(trials)} episodes", refresh=False)
