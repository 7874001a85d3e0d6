"""Products in bfloat16, which a CPU that has it computes four times as fast as float32."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointError

Loss = Callable[[Tensor], Tensor]
Estimate = Callable[[Loss, Tensor], tuple[Tensor, Tensor]]

PRODUCTS = (F.linear, F.conv2d, F.conv3d)
SMALL = 2000  # with fewer inputs than this, converting them costs more than it saves


def has_bfloat16() -> bool:
    """Other CPUs emulate it, at a fifth of float32's speed."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class Bfloat16Products(TorchFunctionMode):
    """Inside, a CPU's float32 linear and convolutional layers multiply in bfloat16, both ways.

    Unlike autocast it leaves all else in float32: attention is slower in bfloat16 on a CPU. It
    converts each weight once, so use a new one whenever weights may have changed.
    """

    def __init__(self) -> None:
        super().__init__()
        self._weights: dict[Tensor, Tensor] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in PRODUCTS and len(args) > 2 and not kwargs:  # as torch's own layers call them
            given, weight, bias, *rest = args
            worthwhile = given.is_cpu and given.dtype == torch.float32 and given.numel() > SMALL
            if worthwhile and type(weight) is nn.Parameter:
                return func(given.bfloat16(), self._half(weight), self._half(bias), *rest).float()
        return func(*args, **kwargs or {})

    def _half(self, weight: Tensor | None) -> Tensor | None:
        if not isinstance(weight, nn.Parameter):
            return None if weight is None else weight.bfloat16()
        if weight not in self._weights:
            self._weights[weight] = weight.detach().bfloat16()
        return self._weights[weight]


def lowered(estimate: Estimate) -> Estimate:
    """`estimate` of a loss whose products are in bfloat16, where the CPU and the layers allow."""
    mode, possible = Bfloat16Products(), has_bfloat16()

    def inside(loss: Loss, pixels: Tensor) -> Tensor:
        with mode:
            return loss(pixels)

    def lowered_estimate(loss: Loss, pixels: Tensor) -> tuple[Tensor, Tensor]:
        nonlocal possible
        if possible:
            try:
                return estimate(lambda x: inside(loss, x), pixels)
            except CheckpointError:  # checkpointed layers are recomputed outside the mode
                possible = False
        return estimate(loss, pixels)

    return lowered_estimate
