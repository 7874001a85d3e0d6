"""Algorithm 1, its variants, and the random baselines. Pixels and budgets are in [0, 1]."""

import functools
import itertools
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from trusted_imagination._runtime import precision
from trusted_imagination._runtime.settings import Attack, check_budget
from trusted_imagination.objectives import Loss
from trusted_imagination.victims.protocol import (
    Approximable,
    Attacker,
    Frames,
    PerExample,
    Step,
    Victim,
)

FIRST_STEP, MOMENTUM = 1.25, 0.4  # of the `annealed` rule; chosen on training frames
LONGEST_STEP = 3.2 / 255  # from the previous perturbation; chosen likewise
SPSA_TILE, SPSA_RADIUS = 8, 0.5  # pixels that share a sign, and the query's size over ε
STRIDE = 7919  # a prime: a draw rolled by multiples of it serves as further draws

# The budgets that `climb` passes through: round numbers, and one and two grey levels.
LADDER = (
    *(0.001, 0.00125, 0.0015, 0.002, 0.0025, 0.003, 1 / 255, 0.005, 0.006, 2 / 255),
    *(0.01, 0.0125, 0.015, 0.02, 0.025, 0.03, 0.04, 0.05, 0.06, 0.08),
    *(0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0),
)
# Its steps, as shares of the rung, and its momentum; chosen on two pairs of probes, by strength.
FIRST_SHARE, LARGEST_SHARE, GROWTH, SHRINKAGE, CLIMB_MOMENTUM = 0.125, 0.5, 1.2, 0.5, 0.75

NO_GRADIENT = (
    "The loss has a zero or non-finite gradient, so the attack would fail whether or not "
    "the victim is robust. Look for no_grad, detach, rounding or an underflow in float16 "
    'on the way from the pixels, or attack without gradients: gradient="spsa".'
)

Rule = Callable[[Frames], Frames]  # from the gradient to the step
Estimate = Callable[[Loss, Frames], tuple[PerExample, Frames]]  # the loss and its gradient


def descend(
    loss: Loss,
    pixels: Frames,
    *,
    start: Frames,
    epsilon: float,
    steps: int,
    rule: Rule,
    estimate: Estimate,
    keep_best: bool = True,
) -> Frames:
    """Algorithm 1: minimise `loss` within L∞ distance ε of `pixels`, each example on its own."""
    low, high = (pixels - epsilon).clamp(min=0), (pixels + epsilon).clamp(max=1)
    attacked, best = start, None
    for _ in range(steps):
        value, gradient = estimate(loss, attacked)
        best = _lower(best, (attacked, value))
        attacked = (attacked - rule(gradient)).clamp(low, high)
    with torch.no_grad():
        return _lower(best, (attacked, loss(attacked)))[0] if keep_best else attacked


def constant(epsilon: float, attack: Attack) -> Rule:
    """The paper's rule: α times the gradient's sign."""
    return lambda gradient: attack.step_fraction * epsilon * gradient.sign()


def annealed(epsilon: float, attack: Attack) -> Rule:
    """Sign steps with momentum, which start long and shrink toward α."""
    momentum: Frames | float = 0.0
    taken, first = itertools.count(), FIRST_STEP
    if attack.start == "previous":  # longer steps would undo what they start from
        first = max(attack.step_fraction, min(first, LONGEST_STEP / epsilon))

    def rule(gradient: Frames) -> Frames:
        nonlocal momentum
        last, left = attack.step_fraction, 1 - next(taken) / attack.steps
        momentum = direction = MOMENTUM * momentum + gradient / _size(gradient).clamp(min=1e-30)
        return (last + (first - last) * left) * epsilon * direction.sign()

    return rule


@torch.enable_grad()
def value_and_gradient(loss: Loss, pixels: Frames) -> tuple[PerExample, Frames]:
    """By backpropagation. The gradient is zero where nothing connects the two."""
    pixels = pixels.detach().requires_grad_()
    value = loss(pixels)
    if not value.requires_grad:
        return value, torch.zeros_like(pixels)
    return value.detach(), torch.autograd.grad(value.sum(), pixels, materialize_grads=True)[0]


def spsa(epsilon: float, draw: Frames, queries: int) -> Estimate:
    """The gradient, up to scale, from the loss on both sides along random signs.

    Signs are shared by tiles, because few queries say little about single pixels.
    """
    height, width = draw.shape[-2:]
    tile, turns = min(SPSA_TILE, max(1, height // SPSA_TILE)), itertools.count(1)
    rows, columns = (torch.arange(n, device=draw.device) // tile * tile for n in (height, width))
    radius = SPSA_RADIUS * epsilon

    @torch.no_grad()
    def estimate(loss: Loss, pixels: Frames) -> tuple[PerExample, Frames]:
        gradient = torch.zeros_like(pixels)
        for turn in itertools.islice(turns, queries):
            signs = _another(draw, turn)[..., rows[:, None], columns].sign()
            up, down = (loss((pixels + side * radius * signs).clamp(0, 1)) for side in (1, -1))
            gradient += (up - down).view(-1, 1, 1, 1, 1) * signs
        return loss(pixels), gradient

    return estimate


def pgd(
    loss: Loss,
    pixels: Frames,
    *,
    epsilon: float,
    draw: Frames,
    previous: Frames | None = None,
    **settings: Any,
) -> Frames:
    """Algorithm 1 under these `settings`, the fields of `Attack`.

    The search starts at `pixels + ε · draw`, or with `start="previous"` at `pixels + previous`.
    It takes all its randomness from `draw`.
    """
    attack = Attack.checked(settings)
    search = functools.partial(_search, loss, pixels, epsilon)
    draws = [draw, *(_another(draw, -restart) for restart in range(1, attack.restarts))]
    starts = [each * (attack.start != "zero") for each in draws]
    if attack.start == "previous" and epsilon > 0:
        previous = torch.zeros_like(pixels) if previous is None else previous
        missing = _size(previous) == 0
        if not can_inspect(pixels) or missing.any():
            fresh = search(attack.model_copy(update={"start": "uniform"}), draw, draw)
            previous = torch.where(missing, fresh - pixels, previous)
        starts[0] = previous / epsilon
    best = _lowest(loss, [search(attack, *each) for each in zip(starts, draws, strict=True)])
    # A single alarm flags the episode, so an evader also tries scaled-down perturbations.
    shares = [0.5**n for n in range(1, attack.retreats)] + [0.0] * (attack.retreats > 0)
    smaller = [pixels.lerp(best, share) for share in shares]
    if attack.rounded:
        smaller = [_in_8_bits(x, pixels.minimum(best), pixels.maximum(best)) for x in smaller]
    return _lowest(loss, [best, *smaller])


def climb(
    loss: Loss, pixels: Frames, *, epsilons: Collection[float], draw: Frames, attack: Attack
) -> dict[float, Frames]:
    """The best frames for each budget, from one search that starts at δ = 0 and climbs `LADDER`.

    A budget gets the best iterate of the rungs within it. The path does not depend on `epsilons`,
    so the loss is never above that of δ = 0, nor above that of a smaller budget. Of `attack` it
    reads `steps` (a fifth of them on each rung), `gradient`, `queries` and `rounded`.
    """
    steps, exact = math.ceil(attack.steps / 5), attack.gradient == "backprop"
    found = {check_budget(epsilon): pixels for epsilon in epsilons}

    def estimate(frames: Frames, radius: float, turn: int) -> tuple[PerExample, Frames]:
        if exact:
            return value_and_gradient(loss, frames)
        return spsa(radius, _another(draw, turn * attack.queries), attack.queries)(loss, frames)

    value, gradient = estimate(pixels, LADDER[0], 0)
    attacked, best, momentum = pixels, (pixels, value), torch.zeros_like(pixels)
    share, sizes = torch.full_like(_size(pixels), FIRST_SHARE), [_size(gradient)]
    rungs = [rung for rung in LADDER if rung <= max(found, default=0) for _ in range(steps)]
    for turn, rung in enumerate(rungs, start=1):
        low, high = (pixels - rung).clamp(min=0), (pixels + rung).clamp(max=1)
        momentum = CLIMB_MOMENTUM * momentum + gradient / sizes[-1].clamp(min=1e-30)
        direction = torch.where(_size(momentum) > 0, momentum, draw)  # a loss may be flat at rest
        attacked = (attacked - share * rung * direction.sign()).clamp(low, high)
        shown = _in_8_bits(attacked, low, high) if attack.rounded else attacked
        before, (value, gradient) = value, estimate(shown, rung, turn)
        # A near target needs far shorter steps than the budget allows.
        overshot = (value > before).view_as(share)
        share = torch.where(overshot, SHRINKAGE * share, GROWTH * share).clamp(max=LARGEST_SHARE)
        best = _lower(best, (shown, value))
        sizes.append(_size(gradient))
        found |= {epsilon: best[0] for epsilon in found if epsilon >= rung}
    largest = torch.stack(sizes).amax(dim=0)
    if not largest.isfinite().all() or (exact and rungs and (largest == 0).any()):
        raise RuntimeError(NO_GRADIENT)
    return found


def minimising(objective: Callable[[Victim, Step], Loss]) -> Attacker:
    """An attacker that runs `pgd`, with the step's settings, on `objective(victim, step)`."""

    def attacker(victim: Victim, step: Step) -> Frames:
        if step.attack.approximate and isinstance(victim, Approximable):
            victim = victim.approximate()  # whose own clean future is then the one to leave
            step = step._replace(
                clean=victim.imagine(step.latent, step.context, step.noise).detach()
            )
        settings = step.attack.model_dump() | {"draw": step.draw, "previous": step.previous}
        return pgd(objective(victim, step), step.pixels, epsilon=step.epsilon, **settings)

    return attacker


def perturb(pixels: Frames, direction: Frames, *, epsilon: float) -> Frames:
    """Add ε · direction, inside the budget and the pixel range.

    A uniform draw gives the paper's random baseline. Its sign gives noise of an attack's energy.
    """
    check_budget(epsilon)
    if can_inspect(pixels) and not (pixels.min() >= 0 and pixels.max() <= 1):
        raise ValueError(
            f"Pixels must lie in [0, 1], but these span [{pixels.min():g}, {pixels.max():g}]. "
            "Divide 8-bit images by 255, and leave normalising to the victim."
        )
    return (pixels + epsilon * direction.clamp(-1, 1)).clamp(0, 1)


def seeded(*place: int) -> torch.Generator:
    """A stream of its own for each `place`. It is the same whatever the victim's device."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))


def uniform_like(pixels: Frames, generator: torch.Generator) -> Frames:
    """A draw from [−1, 1], made on the CPU so that every device sees the same one."""
    return (2 * torch.rand(pixels.shape, generator=generator) - 1).to(pixels)


def can_inspect(pixels: Frames) -> bool:
    """Values cannot be read while a CUDA graph is being recorded, or on the meta device."""
    return not (pixels.is_meta or (pixels.is_cuda and torch.cuda.is_current_stream_capturing()))


def _search(
    loss: Loss, pixels: Frames, epsilon: float, attack: Attack, direction: Frames, draw: Frames
) -> Frames:
    """One run of `descend`, from ε · direction. It refuses a gradient that could not guide it."""
    start = perturb(pixels, direction, epsilon=epsilon)
    if epsilon == 0:
        return start
    exact = attack.gradient == "backprop"
    backprop = precision.lowered(value_and_gradient) if attack.approximate else value_and_gradient
    estimate = backprop if exact else spsa(epsilon, draw, attack.queries)
    gradient_ok = torch.ones_like(pixels[:, 0, 0, 0, 0], dtype=torch.bool)

    def shown(frames: Frames) -> Frames:
        if not attack.rounded:
            return frames
        return _in_8_bits(frames, (pixels - epsilon).clamp(min=0), (pixels + epsilon).clamp(max=1))

    def checked(_: Loss, frames: Frames) -> tuple[PerExample, Frames]:
        value, gradient = estimate(loss, shown(frames))
        size, at_rest = gradient.abs().flatten(1).mean(dim=1), (frames == pixels).flatten(1).all(1)
        # An untargeted loss is flat at rest, and a discrete one may be so between SPSA's queries.
        gradient_ok.logical_and_(size.isfinite() & ((size > 0) | at_rest | (not exact)))
        return value, gradient

    attacked = descend(
        lambda frames: loss(shown(frames)),
        pixels,
        start=start,
        epsilon=epsilon,
        steps=attack.steps,
        rule=(annealed if attack.rule == "annealed" else constant)(epsilon, attack),
        estimate=checked,
        keep_best=attack.keep == "best",
    )
    if can_inspect(pixels) and not gradient_ok.all():
        raise RuntimeError(NO_GRADIENT)
    # A CUDA graph cannot raise: its caller does.
    return torch.where(gradient_ok.view(-1, 1, 1, 1, 1), shown(attacked), torch.nan)


def _lower(
    one: tuple[Frames, PerExample] | None, other: tuple[Frames, PerExample]
) -> tuple[Frames, PerExample]:
    """For each example, the frames and the loss of whichever has the lower loss."""
    if one is None:
        return other
    wins = (other[1] < one[1]).view(-1, 1, 1, 1, 1)
    return torch.where(wins, other[0], one[0]), torch.minimum(one[1], other[1])


@torch.no_grad()
def _lowest(loss: Loss, tried: list[Frames]) -> Frames:
    if len(tried) == 1:
        return tried[0]
    return functools.reduce(_lower, [(frames, loss(frames)) for frames in tried])[0]


def _size(values: Frames) -> Float[Tensor, "batch 1 1 1 1"]:
    return values.abs().flatten(1).mean(dim=1).view(-1, 1, 1, 1, 1)


def _another(draw: Frames, turn: int) -> Frames:
    return draw.flatten(1).roll(turn * STRIDE, dims=1).view(draw.shape)


def _in_8_bits(pixels: Frames, low: Frames, high: Frames) -> Frames:
    """The nearest grey levels inside the budget. Plain rounding could leave it."""
    levels = (255 * pixels).round().clamp((255 * low - 1e-3).ceil(), (255 * high + 1e-3).floor())
    return (levels / 255).clamp(low, high)
