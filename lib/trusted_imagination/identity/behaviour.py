"""Name what the attack, the planner, the monitors and the loop do under one treatment."""

import dataclasses
from typing import Any

import numpy as np
import torch

from trusted_imagination import attacks
from trusted_imagination._runtime import files
from trusted_imagination.defences import Alarm
from trusted_imagination.episodes.agent import Models
from trusted_imagination.episodes.play import Decision, Request, play
from trusted_imagination.episodes.records import Treatment, Trial
from trusted_imagination.episodes.streaming import agent_for
from trusted_imagination.identity import toys
from trusted_imagination.identity.victims import one_thread
from trusted_imagination.sim.tasks import IMAGE_SIZE
from trusted_imagination.victims.protocol import Frames, Latent, PerExample, Seen, Step, Victim

DECIMALS = 7
# Near the toys' scores, so that an evader is sometimes clear of them and sometimes not.
EVADED = (Alarm(low=0.3, high=0.7), Alarm(monitor="surprise", high=1.2))


def behaviour(models: Models, treatment: Treatment) -> str:
    """A digest of three decisions on toy victims: of every frame that they see, and every result.

    A user's attacker and monitors are identified by value, so toys stand in for them too.
    """
    condition, size = models.condition(treatment), models.victim.image_size
    shrink = -(-size // IMAGE_SIZE) if not treatment.surrogate else 1
    victim = toys.like(models.victim, shrink)
    surrogate = toys.like(models.surrogate) if models.surrogate and treatment.surrogate else None
    if treatment.condition in models.conditions and condition.attacker:
        condition = dataclasses.replace(condition, attacker=_attacker)
    pattern = attacks.uniform_like(torch.empty(2, 3, *[victim.image_size] * 2), attacks.seeded(0))
    monitors = {"own": _monitor} if models.monitors else {}
    agent = agent_for(Models(victim, surrogate, {"toy": pattern}, {"toy": condition}, monitors))

    known = [
        x for x in EVADED if x.monitor != "detector" or hasattr(surrogate or victim, "velocity")
    ]
    known += [Alarm(monitor=name, high=0.5) for name in monitors]
    how = treatment.model_copy(
        update={
            "condition": "toy",
            "pattern": treatment.pattern and "toy",
            "evades": tuple(known) if treatment.evades else (),
            "gate": (),
        }
    )
    steps = {0: 2 * victim.chunk + 2, 1: 8}  # start 0 runs out of time, and start 1 succeeds
    trials = [
        Trial(victim="", weights="", code="", task=3, start=x, seed=5, max_steps=n, treatment=how)
        for x, n in steps.items()
    ]
    trials[1] = trials[1].model_copy(update={"treatment": Treatment.of("clean", 0, None, 1)})
    if treatment.gate and hasattr(victim, "velocity"):
        gated = trials[1].treatment.model_copy(update={"gate": (Alarm(high=0.01),)})
        trials.append(trials[1].model_copy(update={"treatment": gated}))

    notes = [
        _text([x.excess(score) for score in (0, 1)]) for x in (*treatment.evades, *treatment.gate)
    ]
    encoded: set[str] = set()  # so that sparing a repeated computation changes nothing
    for toy in filter(None, [victim, surrogate]):
        toy.encode = _noting(toy, encoded)  # type: ignore[method-assign]

    def decide(request: Request) -> Decision:
        actions, corruption, scores, imagined, *_ = decision = agent(request)
        notes.extend(map(_text, [actions, corruption, [*scores.values()], imagined]))
        return decision

    with one_thread(), torch.inference_mode(False):
        for trial in trials:
            outcome = play(trial, decide=decide, protocol=agent.protocol(trial.treatment))
            outcome |= outcome.pop("monitors")
            notes += [_text(outcome[key]) for key in sorted(outcome)]
    return files.digest([*notes, *sorted(encoded)])


def _noting(toy: toys.Toy, encoded: set[str]) -> Any:
    encode = toy.encode

    def noting(pixels: Frames) -> Latent:
        latent = encode(pixels)
        encoded.add(_text(latent.detach().numpy()))
        return latent

    return noting


def _text(values: Any) -> str:
    return str((np.asarray(values, float).round(DECIMALS) + 0.0).tolist())  # -0.0 becomes 0.0


def _attacker(victim: Victim, step: Step) -> Frames:
    lead = (step.index + step.clean.flatten(1).sum(dim=1)).cos().sign().view(-1, 1, 1, 1, 1)
    direction = 0.5 * step.draw * lead.float() + 0.5 * step.previous.sign()
    return attacks.perturb(step.pixels, direction, epsilon=step.epsilon)


def _monitor(victim: Victim, step: Step, seen: Seen) -> PerExample:
    parts = (*seen, step.clean, step.previous, step.context.actions)
    return torch.stack([each.double().flatten(1).mean(dim=1) for each in parts]).sum(dim=0)
