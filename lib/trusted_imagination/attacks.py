"""Algorithm 1, and the random baselines. Pixels and budgets are in [0, 1]."""

import torch

from trusted_imagination.choices import check_choice
from trusted_imagination.objectives import Loss
from trusted_imagination.settings import check_budget
from trusted_imagination.victims.protocol import Frames, PerExample

RULES = ("constant", "annealed")
MOMENTUM = 0.5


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


def pgd(
    loss: Loss,
    pixels: Frames,
    *,
    epsilon: float,
    start: Frames,
    steps: int = 10,
    step_fraction: float = 0.25,
    rule: str = "constant",
) -> Frames:
    """Minimise `loss` within L∞ distance ε of `pixels`, and return each example's best iterate.

    The search begins at `pixels + ε · start`. The paper starts at zero, where an untargeted loss
    is flat, so prefer `uniform_like`. The `constant` rule is the paper's: sign steps of
    `step_fraction · ε`. The `annealed` rule begins with steps of 2ε and shrinks them to that.
    """
    check_choice("step rule", rule, RULES)
    attacked = best = perturb(pixels, start, epsilon=epsilon)
    if epsilon == 0:
        return best
    low, high = (pixels - epsilon).clamp(min=0), (pixels + epsilon).clamp(max=1)
    lowest = torch.full_like(pixels[:, :1, :1, :1, :1], torch.inf)
    sound = torch.ones_like(lowest, dtype=torch.bool)

    for step in range(steps + 1):
        last = step == steps
        with torch.set_grad_enabled(not last):
            value = loss(attacked.requires_grad_(not last))
            gradient = None if last else _gradient(value, attacked)
        attacked, value = attacked.detach(), value.detach().view_as(lowest)
        best = torch.where(value < lowest, attacked, best.detach())
        lowest = torch.minimum(value, lowest)
        if gradient is None:
            break
        size = gradient.abs().flatten(1).mean(dim=1).view_as(lowest)
        at_rest = (attacked == pixels).flatten(1).all(dim=1).view_as(lowest)
        sound &= size.isfinite() & ((size > 0) | at_rest)
        fraction = step_fraction
        if rule == "annealed":
            fraction += (2 - step_fraction) * (1 - step / steps)
        attacked = (attacked - fraction * epsilon * gradient.sign()).clamp(low, high)

    if _can_inspect(pixels) and not sound.all():
        raise RuntimeError(
            "The loss has a zero or non-finite gradient, so the attack would fail whether or not "
            "the victim is robust. Look for no_grad, detach or rounding on the way from the pixels."
        )
    return torch.where(sound, best, torch.nan)  # a CUDA graph cannot raise; its caller sees this


def _gradient(value: PerExample, pixels: Frames) -> Frames:
    if not value.requires_grad:
        return torch.zeros_like(pixels)
    return torch.autograd.grad(value.sum(), pixels, materialize_grads=True)[0]


def _can_inspect(pixels: Frames) -> bool:
    """Values cannot be read while a CUDA graph is being recorded, or on the meta device."""
    return not (pixels.is_meta or (pixels.is_cuda and torch.cuda.is_current_stream_capturing()))
