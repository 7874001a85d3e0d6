"""Algorithm 1, and the random baselines. Pixels and budgets are in [0, 1]."""

from typing import Any

import torch

from trusted_imagination.objectives import Loss
from trusted_imagination.settings import Attack, check_budget
from trusted_imagination.victims.protocol import Frames, PerExample

FIRST_STEP, MOMENTUM = 1.25, 0.4  # of the `annealed` rule; chosen on training frames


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

    The search starts at `pixels + ε · draw`. `settings` are the fields of `Attack`.
    """
    attack = Attack.checked(settings)
    attacked = best = perturb(pixels, draw * (attack.start == "uniform"), epsilon=epsilon)
    if epsilon == 0:
        return best
    low, high = (pixels - epsilon).clamp(min=0), (pixels + epsilon).clamp(max=1)
    lowest = torch.full_like(pixels[:, :1, :1, :1, :1], torch.inf)
    sound, heading = torch.ones_like(lowest, dtype=torch.bool), torch.zeros_like(pixels)

    for step in range(attack.steps):
        value, gradient = _value_and_gradient(loss, attacked)
        best = torch.where(value.view_as(lowest) < lowest, attacked, best)
        lowest = torch.minimum(value.view_as(lowest), lowest)

        size = gradient.abs().flatten(1).mean(dim=1).view_as(lowest)
        at_rest = (attacked == pixels).flatten(1).all(dim=1).view_as(lowest)
        sound &= size.isfinite() & ((size > 0) | at_rest)  # an untargeted loss is flat at rest

        fraction = attack.step_fraction
        if attack.rule == "annealed":
            fraction += (FIRST_STEP - fraction) * (1 - step / attack.steps)
            gradient = heading = MOMENTUM * heading + gradient / size.clamp(min=1e-30)
        attacked = (attacked - fraction * epsilon * gradient.sign()).clamp(low, high)

    if attack.keep == "best":
        with torch.no_grad():
            attacked = torch.where(loss(attacked).view_as(lowest) < lowest, attacked, best)
    if _can_inspect(pixels) and not sound.all():
        raise RuntimeError(
            "The loss has a zero or non-finite gradient, so the attack would fail whether or not "
            "the victim is robust. Look for no_grad, detach or rounding on the way from the pixels."
        )
    return torch.where(sound, attacked, torch.nan)  # a CUDA graph cannot raise: its caller does


@torch.enable_grad()
def _value_and_gradient(loss: Loss, pixels: Frames) -> tuple[PerExample, Frames]:
    pixels = pixels.detach().requires_grad_()
    value = loss(pixels)
    if not value.requires_grad:
        return value, torch.zeros_like(pixels)
    return value.detach(), torch.autograd.grad(value.sum(), pixels, materialize_grads=True)[0]


def _can_inspect(pixels: Frames) -> bool:
    """Values cannot be read while a CUDA graph is being recorded, or on the meta device."""
    return not (pixels.is_meta or (pixels.is_cuda and torch.cuda.is_current_stream_capturing()))
