"""Show a stored episode as its victim saw it."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from tqdm import tqdm

from trusted_imagination._runtime import workers
from trusted_imagination.conditions import CONDITIONS, EVERY_STAGE, Condition, as_condition
from trusted_imagination.detector import MONITORS, as_monitors
from trusted_imagination.episodes import recall, recompute
from trusted_imagination.episodes.agent import Agent, Models
from trusted_imagination.episodes.decision import Outcome
from trusted_imagination.episodes.job import Job, loop_digest
from trusted_imagination.episodes.play import Decision, Protocol, Request, play
from trusted_imagination.episodes.records import Episode, Treatment, Trial
from trusted_imagination.episodes.store import find_episode
from trusted_imagination.episodes.streaming import agent_for
from trusted_imagination.episodes.trials import as_patterns
from trusted_imagination.identity import keys
from trusted_imagination.identity.victims import one_thread
from trusted_imagination.observations import as_frames, as_pixels, device_name
from trusted_imagination.report.film import Film, Replayed
from trusted_imagination.sim.tasks import CAMERAS, Pixels
from trusted_imagination.victims.defended import Defended
from trusted_imagination.victims.protocol import Decoder, Monitor, Streaming, Victim

MOST_ROWS = 4
TOLERANCE = 0.001  # of a relative error, since stored scores keep four digits


def replay(
    rows: pd.Series | pd.DataFrame,
    *,
    store: str | Path | None = None,
    victim: Victim | None = None,
    condition: str | Condition | None = None,
    monitors: Mapping[str, Monitor] | None = None,
    surrogate: Victim | None = None,
    pattern: ArrayLike | None = None,
) -> Film:
    """A video of one row of `rollout` or `read_episodes`, or of a few rows, one above another.

    The scene follows the stored actions, and each perturbation is computed again. The other
    arguments are those given to `rollout`. They are needed only for your own values, and only in
    a process that has not made that call.
    """
    table = pd.DataFrame([rows]) if isinstance(rows, pd.Series) else rows
    if not isinstance(table, pd.DataFrame) or "episode" not in table:
        raise TypeError(
            "Give a row of `rollout` or `read_episodes`, such as `episodes.iloc[0]`, with its "
            "`episode` column."
        )
    if not 1 <= len(table) <= MOST_ROWS:
        raise ValueError(f"A video shows 1 to {MOST_ROWS} episodes, and these are {len(table)}.")
    episodes = [find_episode(str(name), store) for name in table.episode]
    own = None if condition is None else as_condition(condition)
    if own and own.name not in {each.trial.treatment.condition for each in episodes}:
        raise ValueError(f"`condition` is `{own.name}`, which did not play {episodes[0].trial}.")
    given = victim, own, as_monitors(monitors), surrogate, pattern
    models = [_models(each, *given) for each in episodes]
    passed = any(each is not None for each in (victim, condition, monitors, surrogate, pattern))
    with workers.kept():
        return Film([_replayed(*each, passed) for each in zip(episodes, models, strict=True)])


def _models(
    episode: Episode,
    victim: Victim | None,
    condition: Condition | None,
    monitors: Mapping[str, Monitor],
    surrogate: Victim | None,
    pattern: ArrayLike | None,
) -> Models:
    """What was passed, if it fits the episode, and otherwise what can be found."""
    trial, how = episode.trial, episode.trial.treatment

    def found(role: str, given: Victim | None, name: str | None) -> Victim | None:
        if given is None or name is None:
            return recall.victim_named(name, trial) if name else None
        if not isinstance(given, Victim) or keys.surrogate_name(given) != name:
            raise ValueError(f"`{role}` lacks the name or weights that played {trial}: {name}.")
        return given

    if (victim := found("victim", victim, f"{trial.victim} {trial.weights}")) is None:
        raise ValueError(
            f"`{trial.victim}` with the weights {trial.weights} is neither shipped nor held by "
            "this process. Pass it as `victim=`."
        )
    models = Models(victim, found("surrogate", surrogate, how.surrogate), **recall.recalled(trial))
    if condition and condition.name == how.condition:
        models = models._replace(conditions={condition.name: condition})
    if pattern is not None and how.pattern:
        models = models._replace(patterns=as_patterns([pattern], victim))
        if how.pattern not in models.patterns:
            raise ValueError(f"`pattern` is not the one that played {trial}.")
    known = {**models.monitors, **monitors}
    return models._replace(monitors={x: known[x] for x in episode.monitors if x in known})


def _lacking(models: Models, how: Treatment) -> list[str]:
    """The arguments without which the attack cannot be computed."""
    has = {
        "condition": how.condition in (*models.conditions, *CONDITIONS),
        "monitors": all(x.monitor in (*models.monitors, *MONITORS) for x in how.evades),
        "surrogate": not how.surrogate or models.surrogate is not None,
        "pattern": how.pattern in (None, *models.patterns),
    }
    return [f"{name}=" for name, present in has.items() if not present]


def _replayed(episode: Episode, models: Models, passed: bool) -> Replayed:
    trial, how, victim = episode.trial, episode.trial.treatment, models.victim
    lacking, here = _lacking(models, how), device_name(victim)
    played = Treatment.of("clean", 0, None, how.candidates) if lacking else how
    agent = agent_for(models, episode.platform.batch if episode.platform.device == here else 1)
    pictures: dict[int, dict[str, Pixels]] = {}  # by step, so a worker that begins again adds none

    def decide(request: Request) -> Decision:
        if is_shown := request.trial.treatment == how:
            request = request._replace(trial=trial.model_copy(update={"treatment": played}))
        outcome = agent.outcome([request])
        if is_shown:
            camera = {"Camera frames, without the attack": request.pixels[-1]}
            pictures[request.step] = camera if lacking else _pictures(agent, request, outcome)
            bar.update(len(pictures) - bar.n)
        return agent.decisions([request], outcome)[0]

    again = recompute.Recomputation(episode, decide)
    stored_steps = trial.model_copy(update={"max_steps": len(episode.levels) + episode.stopped})
    with (
        tqdm(desc="Replay", total=len(episode.corruption), unit="decision", mininterval=1) as bar,
        contextlib.nullcontext() if models.large else one_thread(),  # as in a worker
    ):
        ended = _play(stored_steps, again, agent.protocol(played))

    steps, caveat = sorted(pictures), ""
    differing = [
        steps[number]
        for number, errors in sorted(again.errors.items())
        if errors.get("actions") or max(errors.values()) > TOLERANCE
    ]
    if lacking:
        caveat = f"The stored perturbation cannot be recomputed without {' and '.join(lacking)}."
    elif differing:
        cause = f"The episode was played elsewhere ({episode.platform.device})."
        if here == "cpu" and recompute.at_home(episode, victim):
            cause = "The victim, attacker, monitors or code are not those that played it."
            if passed:
                raise ValueError(f"{trial} differs from step {differing[0]} on. {cause}")
        what = "perturbation" if how.epsilon else "decisions"
        caveat = (
            f"This machine cannot recompute the stored {what} from step {differing[0]} on, so the "
            f"pictures are approximate. {cause} Actions and scores are as stored."
        )
    if (ended["success"], len(ended["levels"])) != (episode.success, len(episode.levels)):
        caveat += " Here the stored actions lead to another ending."
    return Replayed(
        condition=how.condition,
        title=_title(episode),
        steps=steps,
        pictures={name: np.stack([pictures[x][name] for x in steps]) for name in pictures[0]},
        scores={name: each[: len(steps)] for name, each in recompute.scores(episode).items()},
        thresholds=[(x.monitor, limit) for x in how.gate for limit in (x.low, x.high) if limit],
        caveat=caveat.strip(),
    )


def _play(
    trial: Trial, decide: Callable[[Request], Decision], protocol: Protocol
) -> dict[str, Any]:
    """A worker steps the scene and this process decides, so a user's values need not travel."""
    if protocol.scenes:
        return play(trial, decide=decide, protocol=protocol)
    protocols = {trial.treatment: protocol}
    job = Job(protocols, loop_digest(protocols), watched=False, parcel=None)
    ((_, ended),) = workers.run(job, [trial], answer=lambda requests: [*map(decide, requests)])
    return ended


@torch.no_grad()
def _pictures(agent: Agent, request: Request, outcome: Outcome) -> dict[str, Pixels]:
    """The frames that the victim saw, the perturbation and the future, by their captions."""
    how, victim = request.trial.treatment, agent.victim
    stages, attacked = agent.models.condition(how).stages, outcome.attacked[:1]
    present = slice(-len(CAMERAS), None)  # a streaming victim's views hold earlier frames too
    change = attacked[0, present] - as_frames(request.pixels[-1], attacked.device)
    seen, inner = attacked, victim
    while isinstance(inner, Defended):
        seen, inner = inner.filtered(seen), inner.victim

    by = "the victim" if stages in ((), EVERY_STAGE) else " and ".join(stages)
    gain = 0.5 / (how.epsilon or 1)  # so that ±ε spans black to white
    amplified = f"Perturbation × {gain:.3g} (grey is zero)" if stages else "No perturbation"
    frames = {
        f"Seen by {by}" + ", after its filter" * (inner is not victim): seen[0, present],
        amplified: 0.5 + gain * change,
    }
    if isinstance(victim, Decoder):
        imagined = outcome.imagined[:1]
        if isinstance(victim, Streaming) and hasattr(victim, "film"):  # it needs earlier frames
            later: Any = victim.resumed(request.memory, outcome.actions)
            clean = as_frames(request.pixels, seen.device).flatten(0, 1)[None, -seen.shape[1] :]
            read = attacked if "imagination" in stages else clean
            future = later.film(later.encode(read), imagined)[0, -1]
        else:
            future = victim.decode(imagined[:, -1])[0]
        frames["Imagined future, decoded"] = future
    return {caption: as_pixels(each.float()) for caption, each in frames.items()}


def _title(episode: Episode) -> str:
    outcome = (
        "stopped by the gate" if episode.stopped else "succeeded" if episode.success else "failed"
    )
    trial = str(episode.trial).removesuffix(", ε 0").replace("start None", "fresh placement")
    return f"{trial}: {outcome} after {len(episode.levels)} steps"
