"""Tell from what reaches a victim's first layer whether it takes pixels in [0, 1]."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from trusted_imagination.auditing.wrapping import undefended
from trusted_imagination.experiments.batches import Batch

WEIGHTED = {"conv1d", "conv2d", "conv3d", "linear", "matmul", "__matmul__", "mm", "addmm"}
WATCHED = 32  # the layer that first sees the pixels is looked for among this many
GREYS = (0.0, 0.1, 0.9, 1.0)
# From black to white, usual normalisations span 1 to 5. These are that over 255, and times 50.
DIVIDED, MULTIPLIED = (0.5 / 255, 10 / 255), 50


class _Seen(BaseException):
    """Ends a forward pass early, past any `except Exception` of the victim's."""


class _Watch(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.layers: list[list[Tensor]] = []

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__name__", "") in WEIGHTED:
            self.layers.append([each.clone() for each in args[:2] if isinstance(each, Tensor)])
            if len(self.layers) == WATCHED:
                raise _Seen
        return function(*args, **(kwargs or {}))


def pixel_range(one: Batch) -> tuple[str, str]:
    """A verdict and its reason. No test can tell which normalisation a model was trained with."""
    runs, one = [], one._replace(victim=undefended(one.victim))  # a filter may clip on purpose
    for grey in GREYS:
        with contextlib.suppress(_Seen), _Watch() as watch:
            one.imagine(torch.full_like(one.pixels, grey))
        runs.append([each.float() for layer in watch.layers for each in layer])
    for black, dark, light, white in zip(*runs, strict=False):
        if black.shape == white.shape and (moved := (white - black).abs() > 1e-5).any():
            clipped = torch.equal(black, dark) or torch.equal(light, white)
            return _judge(black[moved], white[moved], clipped=clipped)
    return "skipped", "No convolution or linear layer was seen to take the pixels."


def _judge(black: Tensor, white: Tensor, *, clipped: bool) -> tuple[str, str]:
    low, high, span = black.min().item(), white.max().item(), (white - black).abs().max().item()
    seen = f"From black to white, its first layer sees {low:.3g} to {high:.3g}."
    if DIVIDED[0] < span < DIVIDED[1]:
        return "failed", f"Wrong pixel range. {seen} It divides by 255, but is given [0, 1]."
    if clipped:
        return "failed", f"Wrong pixel range. {seen} Dark or light greys are clipped on the way."
    if span > MULTIPLIED:
        return "warning", f"{seen} That is the wrong pixel range, unless it was trained on 0-255."
    if low > 0.01 * span:
        return "warning", f"{seen} Does it expect [-1, 1]? That is the wrong pixel range here."
    return "passed", f"{seen} Check that it was trained so."
