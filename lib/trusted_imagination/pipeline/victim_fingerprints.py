"""Fingerprint each victim that params.yaml names."""

import functools
import uuid
from collections.abc import Container
from typing import Any

from trusted_imagination.episodes.agent import Models
from trusted_imagination.episodes.records import Response, Treatment
from trusted_imagination.identity import simulator, toys, values, victims
from trusted_imagination.identity.behaviour import behaviour
from trusted_imagination.pipeline.sections import Params
from trusted_imagination.victims.loading import VICTIMS, load_victim
from trusted_imagination.victims.protocol import Denoiser, Planner, Policy, Victim
from trusted_imagination.victims.published import ADAPTERS, AT

Fingerprints = dict[str, dict[str, Any]]  # by a name that stays when the victim is edited


def is_outside(name: str) -> bool:
    """Whether it may rest on files that DVC does not watch."""
    return name not in VICTIMS


def used(params: Params) -> dict[str, list[tuple[str, int]]]:
    """The victims and training seeds of each role, and of the stages that name their own."""
    seeds = sorted({study.training_seed for study in params.pathways.studies} - {0})
    names, trust = dict(params.victims), params.trust
    return {role: [(name, 0)] for role, name in names.items()} | {
        "of-trust": [(names[x], seed) for x in trust.victims for seed in trust.training_seeds],
        "of-prediction": [(name, 0) for name in params.prediction.victims],
        "of-pathways": [(params.victims.planner, seed) for seed in seeds],
    }


def fingerprints(
    role: str, named: list[tuple[str, int]], seen: Container[str]
) -> Fingerprints | None:
    """None if a victim is measured on another host, and cannot be loaded on this one."""
    found = {}
    for name, seed in named:
        label = f"{role}: {name}, training seed {seed}"
        try:
            victim, fingerprint = _loaded(name, seed)
        except (ImportError, FileNotFoundError, MemoryError, ValueError) as error:
            absent = not isinstance(error, ValueError) or isinstance(error.__cause__, ImportError)
            # Your own module, once it has loaded here, can only have been broken by an edit.
            elsewhere = name.partition(AT)[0] in ADAPTERS or label not in seen
            if not (is_outside(name) and absent and elsewhere):
                raise
            print(f"`{name}` cannot be loaded here, so its fingerprint is left as it is. {error}")
            return None
        found[label] = fingerprint | _loop(victim, role, is_outside(name))
    return found


def agree(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Equal, but for rounding in what the victim returned."""
    responses = (Response.checked(each.get("response", {})) for each in (old, new))
    return old | {"response": None} == new | {"response": None} and Response.agrees(*responses)


@functools.lru_cache(maxsize=1)  # a published victim fills a GPU
def _loaded(name: str, seed: int) -> tuple[Victim, dict[str, Any]]:
    victim = load_victim(name, training_seed=seed, device=None if is_outside(name) else "cpu")
    found: dict[str, Any] = {"weights": victims.weights_digest(victim)}
    if is_outside(name):
        # A published victim is too large to be asked, so its adapter's code counts too.
        read = values.digest if name.partition(AT)[0] in ADAPTERS else victims.identify
        try:
            found["value"] = read(victim)[:2]
        except values.Unidentifiable as error:
            print(f"`{name}` holds {error}, so its measurements are always stale.")
            found["value"] = uuid.uuid4().hex, ""
        # Probes are rendered again for a victim that takes other frames.
        found |= {"value": " ".join(found["value"]), "simulator": simulator.fingerprint()}
    return victim, found | {"response": victims.response(victim).model_dump(mode="json")}


def _loop(victim: Victim, role: str, outside: bool) -> dict[str, str]:
    """Its path through the control loop, where the role's toy may take another."""
    toy = getattr(toys, role)() if role in ("reactive", "disconnected") else toys.planner()
    more = any(isinstance(victim, each) > isinstance(toy, each) for each in (Planner, Denoiser))
    if not (isinstance(victim, Policy) and (outside or more)):
        return {}
    return {"loop": behaviour(Models(victim), Treatment.of("adversarial", 0.05, None, 4))}
