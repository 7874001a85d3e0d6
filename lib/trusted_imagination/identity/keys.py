"""All that an episode depends on besides its settings, as the `code` of its trial."""

import functools
import uuid
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import torch

from trusted_imagination._runtime import files
from trusted_imagination.conditions import CONDITIONS
from trusted_imagination.episodes.agent import Models, Pattern
from trusted_imagination.episodes.play import Request
from trusted_imagination.episodes.records import Response, Treatment, Trial
from trusted_imagination.episodes.streaming import agent_for
from trusted_imagination.identity import simulator, victims
from trusted_imagination.identity.behaviour import behaviour
from trusted_imagination.identity.values import Unidentifiable
from trusted_imagination.observations import as_frames
from trusted_imagination.victims.protocol import Approximable, Victim

BUILT_IN = dict(CONDITIONS)  # whatever a user later puts in that table
ROLES = ("", "surrogate ")
# The attack's other options, in which format 1's episodes may differ from the default attack.
OPTIONS = (
    {"rule": "annealed", "rounded": True, "restarts": 2, "retreats": 3},
    {"gradient": "spsa", "steps": 2, "queries": 2, "start": "zero", "keep": "last"},
)


class Key(NamedTuple):
    code: str
    response: Response  # an episode is reused only if its own agrees
    shipped: bool  # nothing of the user's takes part
    unidentified: str | None = None  # what could not be read; `code` is then new in every call


class Held(NamedTuple):
    """What a process holds, for another to compare with its own."""

    digest: str | None
    responses: list[Response]

    def agrees(self, other: Self) -> bool:
        same = self.digest is not None and self.digest == other.digest
        return same and all(map(Response.agrees, self.responses, other.responses))


def held(models: Models) -> Held:
    responses = [victims.response(each) for each in models.victims]
    try:
        return Held(victims.identify((models, agent_for, CONDITIONS)).held, responses)
    except Unidentifiable:
        return Held(None, responses)


def pattern_digest(pattern: Pattern) -> str:
    return files.digest([files.tensor_bytes(pattern)])


def surrogate_name(surrogate: Victim) -> str:
    return f"{surrogate.name} {victims.weights_digest(surrogate)}"


def keys(models: Models, treatments: Iterable[Treatment]) -> dict[Treatment, Key]:
    """Our code counts by its behaviour on toys, and a user's by value and by its response."""
    loaded, respond = functools.cache(victims.as_loaded), functools.cache(victims.response)
    scene = "toy" if hasattr(models.victim, "toy_scenes") else simulator.fingerprint()

    def key(treatment: Treatment) -> Key:
        used, condition = _used(models, treatment), models.condition(treatment)
        own = models.conditions.get(treatment.condition)

        def ask(respond: Callable[[Victim], Response]) -> Response:
            parts = dict(zip(ROLES, map(respond, used), strict=False))
            approximates = treatment.attack and treatment.attack.approximate
            if approximates and isinstance(used[-1], Approximable):  # which no toy is
                parts["stand-in "] = victims.response(used[-1].approximate())
            if (own or models.monitors) and not models.large:
                parts["decision "] = _decision(models, treatment)
            return Response.joined(parts)

        response, parts = ask(respond), [behaviour(models, treatment), scene]
        try:
            ours = (agent_for, None if own else condition)
            patched = victims.identify(ours).foreign
            if not (own or models.monitors or patched) and all(map(loaded, used)):
                return Key(files.digest(parts), response, shipped=True)
            # The first calls may have filled caches. Further calls must change nothing.
            value = (used, own, models.monitors, ours if patched else None)
            state = victims.identify(value)
            ask(victims.response)
            if victims.identify(value) != state:
                raise Unidentifiable("state that changes with every call")
        except Unidentifiable as error:
            return Key(files.digest([uuid.uuid4().bytes]), response, False, str(error))
        return Key(files.digest([*parts, state.held, state.outside]), response, shipped=False)

    return {treatment: key(treatment) for treatment in dict.fromkeys(treatments)}


def victim_names(models: Models, treatment: Treatment) -> str:
    return " ".join(sorted({each.name for each in _used(models, treatment)}))


def still_as_released(models: Models, found: dict[Treatment, Key]) -> dict[Treatment, Response]:
    """The treatments of shipped victims that play as they did when format 1 was written."""
    table, same = victims.RELEASED, {}

    @functools.cache
    def unchanged(condition: str, case: str) -> bool:
        expected = table["behaviour"].get(f"{models.victim.name} {condition} {case}")
        return expected == released_behaviour(models.victim, condition, case)

    for treatment, key in found.items():
        then = [
            table["responses"].get(victims.weights_digest(x), {}) for x in _used(models, treatment)
        ]
        response = Response.joined(dict(zip(ROLES, map(Response.checked, then), strict=False)))
        cases = [(treatment.condition, "default")]
        cases += [("adversarial", "surrogate")] * bool(treatment.surrogate)
        cases += [("adversarial", "options")] * bool(treatment.attack)
        as_then = response.agrees(key.response) and simulator.fingerprint() == simulator.RELEASED
        if as_then and all(unchanged(*case) for case in cases):
            same[treatment] = response
    return same


def released_behaviour(victim: Victim, condition: str, case: str) -> str:
    more = {"pattern": "toy", "penalty": 2, "evades": 1, "gate": 1}
    more |= {"surrogate": "toy"} if case == "surrogate" else {}
    attacks = OPTIONS if case == "options" else [None]
    treatments = [Treatment.of(condition, 0.05, each, 4, **more) for each in attacks]
    return files.digest(behaviour(Models(victim, victim), each) for each in treatments)


def _used(models: Models, treatment: Treatment) -> list[Victim]:
    return models.victims[: 2 if treatment.surrogate else 1]


def _decision(models: Models, treatment: Treatment) -> Response:
    """What the user's attacker and monitors make of the fixed observation."""
    agent, task = agent_for(models), victims.known_task(models.victim)
    pixels, proprio = victims.fixed_observation(models.victim, agent.spec.history + 1)
    how = (
        treatment if treatment.condition in models.conditions else Treatment.of("clean", 0, None, 1)
    )
    trial = Trial(
        victim="", weights="", code="", task=task, start=0, seed=0, max_steps=1, treatment=how
    )

    def run() -> dict[str, torch.Tensor]:
        outcome = agent.outcome([Request(trial, 0, pixels, proprio)])
        change = outcome.attacked.cpu() - as_frames(pixels[-1])
        return {"attack": change} | {name: outcome.scores[name] for name in models.monitors}

    who = " or ".join(
        f"`{x}`" for x in [*models.conditions.keys() & {how.condition}, *models.monitors]
    )
    return victims.repeatable(run, models.victim, who)
