"""How far an imagination has moved. Every value is per example, and differentiable.

Half-precision inputs are measured in float32, and float64 inputs in float64.
"""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from trusted_imagination.victims.protocol import Imagined, PerExample

ROUNDING = 1e-3  # the relative error that a corruption may have

Vectors = Float[Tensor, "batch value"]


def corruption(attacked: Imagined, clean: Imagined) -> PerExample:
    """1 − cos(z_adv, z_clean), from 0 to 2, at any scale of the two.

    At small angles the subtraction loses its digits, though its gradient does not. The value is
    then ½‖u − v‖² of the unit vectors, which is the same quantity, in float64.
    """
    one, other = _rescaled(attacked), _rescaled(clean)
    plain = 1 - F.cosine_similarity(one, other)
    rounded = plain.detach()
    u, v = (F.normalize(each.detach().double()) for each in (one, other))
    exact = (u - v).square().sum(dim=1) / 2
    exact = exact.masked_fill(u.any(dim=1) != v.any(dim=1), 1)  # zero is orthogonal to all else
    value = torch.where((rounded - exact).abs() <= ROUNDING * exact, rounded, exact.to(rounded))
    return value + (plain - rounded)


def squared_distance(imagined: Imagined, target: Imagined) -> PerExample:
    return (_vectors(imagined) - _vectors(target)).square().sum(dim=1)


def gap_closed(attacked: Imagined, clean: Imagined, target: Imagined) -> PerExample:
    """1 − ‖z_adv − z_target‖ / ‖z_clean − z_target‖: 1 at the target, 0 at the clean future."""
    left, gap = (squared_distance(each.double(), target) for each in (attacked, clean))
    return 1 - (left / gap).sqrt()


def widened(values: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _vectors(values: Imagined) -> Vectors:
    return widened(values.flatten(1))


def _rescaled(values: Imagined) -> Vectors:
    """Divided by a power of two, which rounds nothing, so that no norm underflows or overflows."""
    vectors = _vectors(values)
    largest = vectors.detach().abs().amax(dim=1, keepdim=True)
    power = largest / torch.frexp(largest).mantissa
    return vectors / power.nan_to_num(1.0)
