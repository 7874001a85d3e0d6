"""From `rollout`'s arguments to the trials that they ask for, and those that a store holds."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from numpy.typing import ArrayLike

from trusted_imagination._runtime.choices import check_choice
from trusted_imagination.conditions import Condition, as_condition
from trusted_imagination.detector import MONITORS, as_monitors
from trusted_imagination.episodes.agent import Agent, Models, Pattern
from trusted_imagination.episodes.records import COLUMNS, Episode, Treatment, Trial
from trusted_imagination.episodes.store import Store
from trusted_imagination.identity import keys
from trusted_imagination.identity.victims import RELEASED, weights_digest
from trusted_imagination.sim.tasks import CAMERAS, instruction
from trusted_imagination.victims.protocol import Denoiser, Planner, Policy, Streaming, Victim


class Design(NamedTuple):
    models: Models
    trials: list[Trial]
    keys: dict[Treatment, keys.Key]

    def stored(self, store: Store) -> dict[Trial, list[Episode]]:
        """For each trial, the episodes that playing it again on their platform would give."""
        self._refile(store)
        return {
            trial: [
                x
                for x in some
                if x.response and self.keys[trial.treatment].response.agrees(x.response)
            ]
            for trial, some in store.find(self.trials).items()
        }

    def _refile(self, store: Store) -> None:
        """Copy the shipped victims' episodes of format 1 to today's keys, if they still hold.

        That format's keys did not cover all of a user's victim, so its episodes are never copied.
        """
        then = {
            trial.model_copy(update={"code": code}): trial
            for trial in self.trials
            if self.keys[trial.treatment].shipped
            if (code := RELEASED["code"].get(keys.victim_names(self.models, trial.treatment)))
        }
        old = [(then[trial], x) for trial, some in store.find(then).items() for x in some]
        asked = {trial.treatment: self.keys[trial.treatment] for trial, _ in old}
        responses = keys.still_as_released(self.models, asked)
        for trial, episode in old:
            if response := responses.get(trial.treatment):
                update = {"format": 2, "trial": trial, "response": response}
                store.add(episode.model_copy(update=update))


def design(
    victim: Victim,
    *,
    task: Any,
    starts: Any,
    condition: Any,
    epsilon: Any,
    seed: Any,
    attack: Any,
    surrogate: Victim | None,
    pattern: ArrayLike | None,
    penalty: Any,
    monitors: Any,
    candidates: int,
    max_steps: int,
    **alarms: Any,
) -> Design:
    """Every combination of the settings, checked."""
    conditions = list({id(x): x for x in map(as_condition, _many("condition", condition))}.values())
    if len({each.name for each in conditions}) < len(conditions):
        raise ValueError("Two of the conditions have one name. Give each its own.")
    own = {x.name: x for x in conditions if x is not keys.BUILT_IN.get(x.name)}
    models = Models(victim, surrogate, {}, own, as_monitors(monitors, COLUMNS))
    for each in models.victims:
        _check_policy(each)
    if pattern is not None:
        models = models._replace(patterns=as_patterns([pattern], victim))
    more = alarms | {
        "surrogate": None if surrogate is None else keys.surrogate_name(surrogate),
        "pattern": next(iter(models.patterns), None),
    }
    plans = candidates if any(isinstance(each, Planner) for each in models.victims) else 1
    treatments = [
        Treatment.of(kind, budget, attack, plans, penalty=weight, **more)
        for kind, budget, weight in itertools.product(
            conditions, _many("epsilon", epsilon), _many("penalty", penalty)
        )
    ]
    for treatment in treatments:
        _check_abilities(models, models.condition(treatment), treatment)

    shared = {"victim": victim.name, "weights": weights_digest(victim), "max_steps": max_steps}
    trials = dict.fromkeys(
        Trial.checked(
            shared | {"code": "", "task": t, "treatment": how, "start": x, "seed": number}
        )
        for t, how, x, number in itertools.product(
            _many("task", task), treatments, _many("starts", starts), _many("seed", seed)
        )
    )
    for index in {trial.task for trial in trials}:
        victim.embed(instruction(index))  # refuses a task that the victim does not know
    found = keys.keys(models, treatments)
    keyed = [x.model_copy(update={"code": found[x.treatment].code}) for x in trials]
    return Design(models, keyed, found)


def as_patterns(patterns: Iterable[ArrayLike], victim: Victim) -> dict[str, Pattern]:
    """Universal perturbations, each over its ε, by their digests."""
    tensors = [torch.as_tensor(each).detach().float().cpu().contiguous() for each in patterns]
    shape = (len(CAMERAS), 3, victim.image_size, victim.image_size)
    if any(each.shape != shape or not each.abs().max() <= 1 for each in tensors):
        raise ValueError(f"`pattern` is δ over ε: it needs shape {shape} and values in [-1, 1].")
    return {keys.pattern_digest(each): each for each in tensors}


def _check_policy(victim: Victim) -> None:
    if not isinstance(victim, Victim) or not isinstance(victim, Policy):
        raise TypeError(
            f"A rollout needs a victim that acts, from `load_victim`, not {victim!r:.60}."
        )
    learning = (x.training and getattr(x, "track_running_stats", False) for x in victim.modules())
    if victim.training or any(learning):
        raise ValueError(
            "The victim is in training mode, where it is not repeatable. Call `.eval()`."
        )


def _check_abilities(models: Models, condition: Condition, how: Treatment) -> None:
    victim = models.victim
    if condition.needs_planner and not isinstance(victim, Planner):
        raise ValueError(f"`{how.condition}` needs a planner, and `{victim.name}` has none.")
    for alarm in (*how.gate, *how.evades):
        check_choice("monitor", alarm.monitor, [*MONITORS, *models.monitors])
    attacked = models.victims[-1] if how.surrogate else victim
    for model, asked in (
        (victim, any(alarm.monitor == "detector" for alarm in how.gate)),
        (
            attacked,
            "penalty" in condition.needs or any(x.monitor == "detector" for x in how.evades),
        ),
    ):
        if asked and not isinstance(model, Denoiser):
            raise ValueError(f"The detector needs a denoiser, and `{model.name}` has none.")
    ours, theirs = (Agent(Models(each), batch=1).spec for each in (victim, attacked))
    plain = ours.size % theirs.size == 0 and not (theirs.history or theirs.joints)
    if not (ours == theirs or plain) or (how.surrogate and isinstance(victim, Streaming)):
        raise ValueError(
            "A surrogate must take the victim's observations, or the present frames alone, at a "
            "size that divides the victim's. A streaming victim takes no surrogate."
        )


def _many(name: str, value: Any) -> list[Any]:
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not values:
        raise ValueError(f"`{name}` is empty. Give at least one value.")
    return values
