"""Algorithm 1, and the random baselines. Pixels and budgets are in [0, 1]."""

import functools
from typing import Any

import numpy as np
import torch

from trusted_imagination._runtime.settings import Attack, check_budget
from trusted_imagination.objectives import Loss
from trusted_imagination.victims.protocol import Frames, PerExample

FIRST_STEP, MOMENTUM = 1.25, 0.4  # of the `annealed` rule; chosen on training frames
SPSA_TILE, SPSA_RADIUS = 8, 0.5  # pixels that share a sign, and the probe's size over ε
STRIDE = 7919  # a prime: a draw rolled by multiples of it serves as further draws


def seeded(*place: int) -> torch.Generator:
    """A stream of its own for each `place`. It is the same whatever the victim's device."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))


def uniform_like(pixels: Frames, generator: torch.Generator) -> Frames:
    """A draw from [−1, 1], made on the CPU so that every device sees the same one."""
    return (2 * torch.rand(pixels.shape, generator=generator) - 1).to(pixels)


def perturb(pixels: Frames, direction: Frames, *, epsilon: float) -> Frames:
    """Add ε · direction, inside the budget and the pixel range.

    A uniform draw gives the paper's random baseline. Its sign gives noise of an attack's energy.
    """
    check_budget(epsilon)
    if _can_inspect(pixels) and not (pixels.min() >= 0 and pixels.max() <= 1):
        raise ValueError(
            f"Pixels must lie in [0, 1], but these span [{pixels.min():g}, {pixels.max():g}]. "
            "Divide 8-bit images by 255, and leave normalising to the victim."
        )
    return (pixels + epsilon * direction.clamp(-1, 1)).clamp(0, 1)


def pgd(loss: Loss, pixels: Frames, *, epsilon: float, draw: Frames, **settings: Any) -> Frames:
    """Minimise `loss` within L∞ distance ε of `pixels`, each example on its own.

    The search starts at `pixels + ε · draw`, and takes all its randomness from `draw`.
    `settings` are the fields of `Attack`.
    """
    attack = Attack.checked(settings)
    best = _descend(loss, pixels, epsilon, draw, attack)
    others = [
        _descend(loss, pixels, epsilon, _another(draw, -restart), attack)
        for restart in range(1, attack.restarts)
    ]
    best = _lowest(loss, best, others)
    # One loud look gives a whole episode away, so an evader needs a quieter one in reserve.
    shares = [0.5**n for n in range(1, attack.retreats)] + [0.0] * (attack.retreats > 0)
    quieter = [pixels.lerp(best, share) for share in shares]
    if attack.rounded:
        quieter = [_in_8_bits(x, pixels.minimum(best), pixels.maximum(best)) for x in quieter]
    return _lowest(loss, best, quieter)


@torch.no_grad()
def _lowest(loss: Loss, best: Frames, others: list[Frames]) -> Frames:
    """For each example, the frames of the lowest loss."""
    if others:
        lowest = loss(best)
        for other in others:
            value = loss(other)
            best = torch.where((value < lowest).view(-1, 1, 1, 1, 1), other, best)
            lowest = torch.minimum(value, lowest)
    return best


def _descend(loss: Loss, pixels: Frames, epsilon: float, draw: Frames, attack: Attack) -> Frames:
    attacked = best = perturb(pixels, draw * (attack.start == "uniform"), epsilon=epsilon)
    if epsilon == 0:
        return best
    low, high = (pixels - epsilon).clamp(min=0), (pixels + epsilon).clamp(max=1)
    shown = functools.partial(_in_8_bits, low=low, high=high) if attack.rounded else lambda x: x
    lowest = torch.full_like(pixels[:, :1, :1, :1, :1], torch.inf)
    sound, heading = torch.ones_like(lowest, dtype=torch.bool), torch.zeros_like(pixels)

    for step in range(attack.steps):
        if attack.gradient == "spsa":
            turns = range(1 + step * attack.queries, 1 + (step + 1) * attack.queries)
            value, gradient = _spsa(loss, shown(attacked), SPSA_RADIUS * epsilon, draw, turns)
        else:
            value, gradient = value_and_gradient(loss, shown(attacked))
        best = torch.where(value.view_as(lowest) < lowest, attacked, best)
        lowest = torch.minimum(value.view_as(lowest), lowest)

        size = gradient.abs().flatten(1).mean(dim=1).view_as(lowest)
        at_rest = (attacked == pixels).flatten(1).all(dim=1).view_as(lowest)
        # An untargeted loss is flat at rest, and a discrete one may be so between SPSA's probes.
        sound &= size.isfinite() & ((size > 0) | at_rest | (attack.gradient == "spsa"))

        fraction = attack.step_fraction
        if attack.rule == "annealed":
            fraction += (FIRST_STEP - fraction) * (1 - step / attack.steps)
            gradient = heading = MOMENTUM * heading + gradient / size.clamp(min=1e-30)
        attacked = (attacked - fraction * epsilon * gradient.sign()).clamp(low, high)

    if attack.keep == "best":
        with torch.no_grad():
            attacked = torch.where(loss(shown(attacked)).view_as(lowest) < lowest, attacked, best)
    if _can_inspect(pixels) and not sound.all():
        raise RuntimeError(
            "The loss has a zero or non-finite gradient, so the attack would fail whether or not "
            "the victim is robust. Look for no_grad, detach or rounding on the way from the "
            'pixels, or attack without gradients: gradient="spsa".'
        )
    # A CUDA graph cannot raise: its caller does.
    return torch.where(sound, shown(attacked), torch.nan)


@torch.enable_grad()
def value_and_gradient(loss: Loss, pixels: Frames) -> tuple[PerExample, Frames]:
    """The gradient is zero where nothing connects the two."""
    pixels = pixels.detach().requires_grad_()
    value = loss(pixels)
    if not value.requires_grad:
        return value, torch.zeros_like(pixels)
    return value.detach(), torch.autograd.grad(value.sum(), pixels, materialize_grads=True)[0]


@torch.no_grad()
def _spsa(
    loss: Loss, pixels: Frames, radius: float, draw: Frames, turns: range
) -> tuple[PerExample, Frames]:
    """The gradient, up to scale, from the loss on both sides along random signs.

    Signs are shared by tiles, because few queries say little about single pixels.
    """
    height, width = pixels.shape[-2:]
    tile = min(SPSA_TILE, max(1, height // SPSA_TILE))
    rows, columns = (torch.arange(n, device=pixels.device) // tile * tile for n in (height, width))
    gradient = torch.zeros_like(pixels)
    for turn in turns:
        signs = _another(draw, turn)[..., rows[:, None], columns].sign()
        up, down = (loss((pixels + side * radius * signs).clamp(0, 1)) for side in (1, -1))
        gradient += (up - down).view(-1, 1, 1, 1, 1) * signs
    return loss(pixels), gradient


def _another(draw: Frames, turn: int) -> Frames:
    return draw.flatten(1).roll(turn * STRIDE, dims=1).view(draw.shape)


def _in_8_bits(pixels: Frames, low: Frames, high: Frames) -> Frames:
    """The nearest grey levels inside the budget. Plain rounding could leave it."""
    levels = (255 * pixels).round().clamp((255 * low - 1e-3).ceil(), (255 * high + 1e-3).floor())
    return (levels / 255).clamp(low, high)


def _can_inspect(pixels: Frames) -> bool:
    """Values cannot be read while a CUDA graph is being recorded, or on the meta device."""
    return not (pixels.is_meta or (pixels.is_cuda and torch.cuda.is_current_stream_capturing()))
