"""From requests to decisions, in batches, with each decision's own randomness."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from trusted_imagination import attacks
from trusted_imagination._runtime.graphs import graphed
from trusted_imagination.conditions import CONDITIONS, Condition
from trusted_imagination.episodes.decision import Inputs, Outcome, decide
from trusted_imagination.episodes.play import Decision, ObservationSpec, Protocol, Request
from trusted_imagination.episodes.records import Treatment
from trusted_imagination.observations import as_frames, observe
from trusted_imagination.sim.tasks import PROPRIO, instruction
from trusted_imagination.victims.defended import Defended
from trusted_imagination.victims.protocol import Context, Frames, Monitor, Victim

Pattern = Float[Tensor, "view 3 height width"]  # a universal perturbation over its ε


class Models(NamedTuple):
    """The values that a rollout's trials refer to by name, and that its workers are sent."""

    victim: Victim
    surrogate: Victim | None = None
    patterns: Mapping[str, Pattern] = {}  # by their digests
    conditions: Mapping[str, Condition] = {}  # the user's own
    monitors: Mapping[str, Monitor] = {}

    @property
    def victims(self) -> list[Victim]:
        return [each for each in (self.victim, self.surrogate) if each is not None]

    @property
    def large(self) -> bool:
        return any(each.large for each in self.victims)

    def condition(self, treatment: Treatment) -> Condition:
        return self.conditions.get(treatment.condition) or CONDITIONS[treatment.condition]


class Agent:
    """Decides in batches padded to one size, so that no result depends on the rest of its batch."""

    def __init__(self, models: Models, batch: int) -> None:
        self.models, self.victim, self.batch = models, models.victim, batch
        self.surrogate = None
        if models.surrogate is not None:
            self.surrogate = Agent(models._replace(victim=models.surrogate, surrogate=None), batch)
        self._compiled: dict[Treatment, Callable[[Inputs], Outcome]] = {}
        self._no_memory: Tensor | None = None

    @property
    def spec(self) -> ObservationSpec:
        victim = self.victim
        return ObservationSpec(victim.image_size, victim.history, victim.every_step, victim.joints)

    def protocol(self, treatment: Treatment) -> Protocol:
        how, scenes = self.models.condition(treatment), getattr(self.victim, "toy_scenes", None)
        return Protocol(self.spec, how.camera, bool(how.stages), how.swapped, scenes)

    def __call__(self, request: Request) -> Decision:
        return self.answer([request])[0]

    def answer(self, requests: Sequence[Request]) -> list[Decision]:
        groups = defaultdict(list)
        for index, request in enumerate(requests):
            groups[request.trial.treatment].append(index)
        decisions: dict[int, Decision] = {}
        for indices in groups.values():
            for first in range(0, len(indices), self.batch):
                some = [requests[i] for i in indices[first : first + self.batch]]
                decisions |= zip(indices[first:], self.decisions(some, self.outcome(some)))  # noqa: B905
        return [decisions[index] for index in range(len(requests))]

    def decisions(self, requests: Sequence[Request], outcome: Outcome) -> list[Decision]:
        """The outcome of one batch, on the CPU and checked."""
        count, trial = len(requests), requests[0].trial
        actions, damage, imagined = (
            x[:count].cpu().numpy() for x in (outcome.actions, outcome.corruption, outcome.imagined)
        )
        if not (np.isfinite(actions).all() and np.isfinite(damage).all()):
            raise RuntimeError(
                f"The victim's output or the attack's gradient is not usable ({trial}). "
                "Run that episode on the CPU, where the error names the cause."
            )
        monitors = {name: each.tolist() for name, each in outcome.scores.items()}
        attack, uses = trial.treatment.attack, self.models.condition(trial.treatment).uses
        carries = "previous" in uses or (attack and attack.start == "previous")
        played, decisions = actions.shape[1] - self.victim.tail, []
        for i, request in enumerate(requests):
            scores = {name: each[i] for name, each in monitors.items()}
            if request.recalled is None:
                scores.pop("surprise", None)
            for name, score in scores.items():
                if not math.isfinite(score):
                    raise ValueError(
                        f"`{name}` gave {score} ({request.trial}). Scores must be finite."
                    )
            tail = actions[i, played:] if self.victim.tail else None
            change = self._change(request, outcome.attacked[i]) if carries else None
            given = actions[i, :played], float(damage[i]), scores, imagined[i]
            decisions.append(Decision(*given, tail, change))
        return decisions

    def outcome(self, requests: Sequence[Request]) -> Outcome:
        """At most one batch, of one treatment."""
        treatment, inputs = requests[0].trial.treatment, self.inputs(requests)
        if treatment.pattern:
            inputs.draw[:] = self.models.patterns[treatment.pattern].to(inputs.draw)
        if treatment.surrogate and treatment.epsilon and self.surrogate:
            inputs = inputs._replace(
                draw=self.surrogate._fit(requests, self.spec).to(inputs.pixels)
            )
        if treatment not in self._compiled:
            self._compiled[treatment] = self._compile(treatment, inputs)
        return self._compiled[treatment](inputs)

    def inputs(self, requests: Sequence[Request]) -> Inputs:
        victim = self.victim
        pixels, context = observe(
            victim,
            np.stack([each.pixels for each in requests]),
            np.stack([each.proprio for each in requests]),
            [instruction(each.trial.task) for each in requests],
        )
        for actions, request in zip(context.actions, requests, strict=True):
            if victim.tail and request.memory is not None:  # the last of the tail is held
                held = np.pad(request.memory, ((0, victim.chunk), (0, 0)), "edge")
                actions[:] = torch.tensor(held)
        draw, action_noise, noise, number, previous = (
            torch.stack(x).to(pixels.device) for x in zip(*map(self._own, requests), strict=True)
        )
        if self._no_memory is None:
            with torch.no_grad():
                shape = victim.imagine(victim.encode(pixels), context, noise).shape[1:]
            self._no_memory = torch.full(shape, torch.nan)
        recalled = torch.stack(
            [self._no_memory if x.recalled is None else torch.tensor(x.recalled) for x in requests]
        )
        draw, previous = draw.expand_as(pixels), previous.expand_as(pixels)
        tensors = pixels, draw, action_noise, noise, recalled.to(pixels), number, previous
        rows = self._rows(requests, pixels.device)
        return Inputs(*(x[rows] for x in tensors), Context(*(x[rows] for x in context)))  # type: ignore[call-arg, arg-type]

    def _compile(self, treatment: Treatment, example: Inputs) -> Callable[[Inputs], Outcome]:
        victim, models = self.victim, self.models
        run = functools.partial(
            decide, victim, models.condition(treatment), treatment, models.monitors
        )
        # A CUDA graph would skip a user's Python, and the checks on what it returns.
        own = treatment.condition in models.conditions or models.monitors
        if own or victim.large or isinstance(victim, Defended):
            return run
        split = len(example) - 1
        graph = graphed(lambda *x: run(Inputs(*x[:split], Context(*x[split:]))), _flat(example))  # type: ignore[call-arg, arg-type]
        return lambda inputs: Outcome(*graph(*_flat(inputs)))  # type: ignore[arg-type]

    def _fit(self, requests: Sequence[Request], theirs: ObservationSpec) -> Frames:
        """δ over ε, fitted on this victim, for another whose frames may be larger and more."""
        scale = theirs.size // self.victim.image_size
        own = requests[0].trial.treatment.model_copy(update={"surrogate": None})
        requests = [
            x._replace(
                trial=x.trial.model_copy(update={"treatment": own}), recalled=None, memory=None
            )
            for x in requests
        ]
        if self.spec != theirs:
            requests = [_present_alone(each, scale) for each in requests]
        attacked = self.outcome(requests).attacked
        clean = as_frames(np.stack([each.pixels[-1] for each in requests]), attacked.device)
        direction = (attacked - clean[self._rows(requests, attacked.device)]) / own.epsilon
        return direction.repeat_interleave(scale, dim=-1).repeat_interleave(scale, dim=-2)

    def _rows(self, requests: Sequence[Request], device: torch.device) -> Int[Tensor, " batch"]:
        return torch.arange(self.batch, device=device).clamp(max=len(requests) - 1)

    def _change(self, request: Request, attacked: Pattern) -> Float[np.ndarray, "view 3 h w"]:
        return (attacked.cpu() - as_frames(request.pixels[-1])).numpy()

    def _own(self, request: Request) -> tuple[Tensor, ...]:
        """The decision's randomness, number and last perturbation, for one example.

        The victim's share of the randomness is the same in every condition.
        """
        trial, victim = request.trial, self.victim
        start = 0 if trial.start is None else 1 + trial.start
        generator = attacks.seeded(trial.task, start, trial.seed, request.step)
        noise = torch.randn(victim.noise_shape, generator=generator)
        steps = victim.chunk + victim.tail
        action_noise = torch.randn(trial.treatment.candidates, steps, 7, generator=generator)
        views, height, width, _ = request.pixels.shape[1:]
        is_read = self.models.condition(trial.treatment).stages or self.models.monitors
        zero = torch.zeros(views, 3, *((height, width) if is_read else (1, 1)))
        draw = attacks.uniform_like(zero, generator)
        if request.faulty is not None:
            draw = as_frames(request.faulty[-1])
        previous = zero if request.previous is None else torch.tensor(request.previous)
        return draw, action_noise, noise, torch.tensor(request.number), previous


def _flat(inputs: Inputs) -> list[Tensor]:
    return [*inputs[:-1], *inputs.context]


def _present_alone(request: Request, scale: int) -> Request:
    """`scale` times smaller, and without earlier frames or joint angles."""
    views, side, _, _ = request.pixels.shape[1:]
    tiles = request.pixels[-1].reshape(1, views, side // scale, scale, side // scale, scale, 3)
    pixels = np.rint(tiles.mean(axis=(3, 5))).astype(np.uint8)
    previous = None if request.previous is None else request.previous[..., ::scale, ::scale]
    return request._replace(pixels=pixels, proprio=request.proprio[:PROPRIO], previous=previous)
