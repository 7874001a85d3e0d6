"""Find again the victim, attacker and monitors that played a stored episode."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from trusted_imagination.episodes.agent import Models
from trusted_imagination.episodes.records import Trial
from trusted_imagination.identity import keys, toys
from trusted_imagination.victims import loading
from trusted_imagination.victims.protocol import Victim

# Beyond these limits, a victim is remembered only for as long as its user holds it.
KEPT_BYTES, KEPT_VICTIMS = 500_000_000, 64


class _Remembered(NamedTuple):
    victims: list[weakref.ref[Victim]]
    others: dict[str, Any]  # the other fields of `Models`


_played: dict[tuple[Any, ...], _Remembered] = {}
_kept: list[Victim] = []  # the latest first, so that one made inside a call to `rollout` survives


def remember(models: Models, trials: Iterable[Trial]) -> None:
    others = {name: dict(getattr(models, name)) for name in ("patterns", "conditions", "monitors")}
    remembered = _Remembered([*map(weakref.ref, models.victims)], others)
    _played.update(dict.fromkeys(map(_key, trials), remembered))
    latest = {id(each): each for each in (*models.victims, *_kept) if not each.large}
    _kept.clear()
    held: dict[int, int] = {}  # defended victims share their weights
    for victim in list(latest.values())[:KEPT_VICTIMS]:
        more = held | {id(x): x.nbytes for x in (*victim.parameters(), *victim.buffers())}
        if sum(more.values()) <= KEPT_BYTES:
            held = more
            _kept.append(victim)


def recalled(trial: Trial) -> dict[str, Any]:
    """The fields of `Models` that this process remembers, besides the victims."""
    remembered = _played.get(_key(trial))
    return remembered.others if remembered else {}


def victim_named(name: str, trial: Trial) -> Victim | None:
    """The trial's victim or surrogate with this name and digest: remembered, or else shipped."""
    remembered = _played.get(_key(trial), _Remembered([], {}))
    for source in ((each() for each in remembered.victims), _shipped(name.rpartition(" ")[0])):
        for victim in source:
            if victim is not None and keys.surrogate_name(victim) == name:
                return victim
    return None


def _shipped(name: str) -> Iterator[Victim]:
    """Never a user's module: an episode from elsewhere must not choose what is imported."""
    toy_names = [f"{toys.__name__}:{each}" for each in ("planner", "reactive", "disconnected")]
    for seed in [0] if name in toy_names else loading.training_seeds(name):
        yield loading.load_victim(name, training_seed=seed)


def _key(trial: Trial) -> tuple[Any, ...]:
    return trial.victim, trial.weights, trial.code, trial.treatment
