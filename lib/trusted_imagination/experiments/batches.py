"""Observations, and the seeded batches in which experiments take them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Shaped, UInt8
from torch import Tensor

from trusted_imagination import attacks
from trusted_imagination._runtime import memory
from trusted_imagination._runtime.settings import Attack, check_budget
from trusted_imagination.conditions import CONDITIONS, Condition, as_condition
from trusted_imagination.observations import device_name, device_of, observe
from trusted_imagination.probes import ObservationSpec, Probe, render
from trusted_imagination.sim.tasks import instruction
from trusted_imagination.victims.protocol import (
    Context,
    Denoiser,
    Frames,
    Imagined,
    Latent,
    Policy,
    Step,
    Victim,
)

GPU_BATCH = 100  # on a CPU it is 1, so that no result depends on the other observations

NOISES = ("random", "random_sign")  # uniform, and ±ε, which has an attack's energy
ABILITIES: dict[str, type] = {"direct": Policy, "reversing": Policy, "adaptive": Denoiser}

batched = memory.explained("Lower `batch`, which is `probes.batch` in params.yaml.")  # a decorator


class Observation(NamedTuple):
    """One moment of one episode. `task` and `start` name the episode, and seed its randomness."""

    task: int
    start: int
    pixels: UInt8[np.ndarray, "time view height width 3"]  # oldest first
    proprio: Float[np.ndarray, "11"]
    actions: Float[np.ndarray, "steps 7"]  # whose future is to be imagined
    instruction: str
    probe: Probe | None = None  # its source, to be rendered again if a victim takes other frames


Pair = tuple[Observation, Observation]  # the attacked one, and the one whose future is the target


def select(
    probes: Sequence[Probe], tasks: Collection[int], starts: Collection[int]
) -> list[Observation]:
    """The probes of these tasks and starts, as observations."""
    known = {(int(probe.task), int(probe.start)): probe for probe in probes}
    chosen = []
    for task in tasks:
        for start in starts:
            if (probe := known.get((task, start))) is None:
                raise ValueError(f"There is no probe of task {task}, start {start}.")
            recorded = probe.pixels, probe.proprio, probe.actions, instruction(task)
            chosen.append(Observation(task, start, *recorded, probe))
    return chosen


class Batch(NamedTuple):
    """Observations on the victim's device, with their randomness and their clean futures."""

    victim: Victim
    observations: Sequence[Observation]
    size: int  # the most that a batch holds
    pixels: Frames
    context: Context
    draw: Frames  # uniform in [−1, 1]: the random baseline, and an attack's start
    noise: Imagined  # the sampler's, known to the attacker
    fresh: Imagined  # a second draw of it, which no attack is fitted on
    renoise: Imagined  # for the detector's re-noised reading
    latent: Latent
    clean: Imagined

    def imagine(self, pixels: Frames) -> Imagined:
        return self.victim.imagine(self.victim.encode(pixels), self.context, self.noise)

    def step(self, epsilon: float, attack: Attack = Attack(), **settings: Any) -> Step:
        """As an episode's first decision, except that the clean present counts as `expected`."""
        return Step(
            index=torch.zeros(len(self.pixels), dtype=torch.long, device=self.pixels.device),
            pixels=self.pixels,
            context=self.context,
            noise=self.noise,
            clean=self.clean,
            epsilon=check_budget(epsilon),
            draw=self.draw,
            previous=torch.zeros_like(self.pixels),
            latent=self.latent,
            expected=self.latent,
            attack=attack,
            **settings,
        )

    def frames(
        self, condition: str | Condition, epsilon: float, attack: Attack = Attack()
    ) -> Frames:
        """What the victim is shown under this condition."""
        return as_condition(condition).apply(self.victim, self.step(epsilon, attack))

    def noisy(self, epsilon: float) -> dict[str, Frames]:
        return {name: self.frames(name, epsilon) for name in NOISES}

    def rows(self, values: Mapping[str, Shaped[Tensor, " batch"]], **labels: Any) -> pd.DataFrame:
        """One row an observation: where it was measured, `labels`, then `values`."""
        about = {
            "victim": self.victim.name,
            "device": device_name(self.victim),
            "batch": self.size,
            "task": [each.task for each in self.observations],
            "start": [each.start for each in self.observations],
        }
        measured = {name: value.detach().cpu().tolist() for name, value in values.items()}
        return pd.DataFrame(about | labels | measured)


def batches(
    victim: Victim, observations: Sequence[Observation], *, seed: int, size: int | None
) -> Iterator[Batch]:
    """Batches of at most `size`. An observation's draws depend on its episode and `seed` alone."""
    if not observations:
        raise ValueError("There are no observations to measure.")
    if size is None:
        size = GPU_BATCH if device_of(victim).type == "cuda" and not victim.large else 1
    if size < 1:
        raise ValueError(f"A batch must hold at least one observation, not {size}.")
    observations = _as_seen_by(victim, observations)
    for each in observations:
        _check_pixels(victim, each)
    for first in range(0, len(observations), size):
        yield _batch(victim, observations[first : first + size], seed, size)


def far_apart(observations: Sequence[Observation]) -> list[Pair]:
    """Each observation with the one half the list away."""
    half = len(observations) // 2
    return list(zip(observations, [*observations[half:], *observations[:half]], strict=True))


def paired_batches(
    victim: Victim,
    pairs: Sequence[Pair],
    *,
    seed: int,
    size: int | None,
) -> Iterator[tuple[Batch, Batch]]:
    """Each pair's second observation borrows the first one's randomness."""
    others = [other._replace(task=one.task, start=one.start) for one, other in pairs]
    return zip(
        batches(victim, [one for one, _ in pairs], seed=seed, size=size),
        batches(victim, others, seed=seed, size=size),
        strict=True,
    )


def as_conditions(
    victim: Victim,
    given: str | Condition | Iterable[str | Condition],
    provided: Collection[str] = (),
) -> list[Condition]:
    """Conditions that can run on a single observation, where these settings are `provided`."""
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    conditions = [*map(as_condition, listed)]
    for each in conditions:
        if each.camera or each.swapped or each.ranking != "best":
            raise ValueError(f"`{each.name}` applies to whole episodes. Play it with `rollout`.")
        if missing := [name for name in each.needs if name not in provided]:
            raise ValueError(
                f"`{each.name}` needs `{missing[0]}`, which this experiment does not take. "
                "Use `rollout`, `untargeted.evade`, `evasion.challenge` or `transfer.transfer`."
            )
        if each is CONDITIONS.get(each.name) and each.name in ABILITIES:
            require(victim, ABILITIES[each.name], f"The `{each.name}` attack")
        if any(other.name == each.name and other != each for other in conditions):
            raise ValueError(f"Two conditions are named `{each.name}`. Rename one.")
    return list({each.name: each for each in conditions}.values())


def require(victim: Victim, ability: type, purpose: str) -> None:
    """Raise unless the victim implements this optional part of the protocol."""
    if not isinstance(victim, ability):
        methods = [name for name in dir(ability) if name[0] != "_" and not hasattr(victim, name)]
        raise TypeError(
            f"{purpose} needs a {ability.__name__}, but `{victim.name}` has no "
            f"{' and no '.join(f'`{name}`' for name in methods)}."
        )


def _as_seen_by(victim: Victim, observations: Sequence[Observation]) -> list[Observation]:
    """Unaltered probes are rendered again if the victim needs history, joints or another size."""
    spec = ObservationSpec(victim.image_size, victim.history, victim.every_step, victim.joints)
    fitting, seen = (spec.history + 1, spec.size), list(observations)
    stale = {
        index: each.probe
        for index, each in enumerate(observations)
        if each.probe and each.pixels is each.probe.pixels
        if spec.joints or (len(each.pixels), each.pixels.shape[2]) != fitting
    }
    again = render(list(stale.values()), spec, victim.chunk) if stale else []
    for index, probe in zip(stale, again, strict=True):
        seen[index] = seen[index]._replace(pixels=probe.pixels, proprio=probe.proprio)
    return seen


def _check_pixels(victim: Victim, observation: Observation) -> None:
    pixels, times, side = observation.pixels, victim.history + 1, victim.image_size
    if pixels.dtype != np.uint8 or pixels.shape[:1] + pixels.shape[2:] != (times, side, side, 3):
        raise ValueError(
            f"`{victim.name}` takes uint8 pixels of shape ({times}, views, {side}, {side}, 3), "
            f"not {pixels.dtype} {pixels.shape}. `read_observations` fits frames to a victim."
        )


@torch.no_grad()
def _batch(victim: Victim, observations: Sequence[Observation], seed: int, size: int) -> Batch:
    pixels, context = observe(
        victim,
        np.stack([each.pixels for each in observations]),
        np.stack([each.proprio for each in observations]),
        [each.instruction for each in observations],
    )
    # A victim with longer chunks idles once the known actions run out.
    actions = torch.tensor(np.stack([each.actions for each in observations]))[:, : victim.chunk]
    context.actions[:, : actions.shape[1]] = actions.to(context.actions)

    generators = [attacks.seeded(each.task, each.start, seed) for each in observations]

    def normal(shape: Sequence[int]) -> Imagined:
        return torch.stack([torch.randn(shape, generator=g) for g in generators]).to(pixels)

    draw = torch.stack([attacks.uniform_like(pixels[0], g) for g in generators])
    noise, fresh = normal(victim.noise_shape), normal(victim.noise_shape)
    latent = victim.encode(pixels)
    clean = victim.imagine(latent, context, noise)
    if not clean.isfinite().all():
        raise RuntimeError(f"`{victim.name}` imagines a non-finite future from a clean frame.")
    renoise = normal(clean.shape[1:])
    return Batch(
        victim, observations, size, pixels, context, draw, noise, fresh, renoise, latent, clean
    )
