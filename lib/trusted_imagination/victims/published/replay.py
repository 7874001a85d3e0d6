"""Backpropagate through many calls of one function, quickly and in little memory.

On a GPU the function and its backward pass are each recorded as a CUDA graph. A recording holds
the activations of its latest call only, so an earlier call is run again when its gradient is due.
"""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

Function = Callable[..., Tensor]


def recomputed(function: Callable[..., Any], *inputs: Any) -> Any:
    """`function(*inputs)`, whose activations are made again in the backward pass."""
    return checkpoint(function, *inputs, use_reentrant=False, preserve_rng_state=False)


class Replay:
    """Calls a pure function of tensors, of which only the first `varying` take a gradient."""

    def __init__(self, varying: int) -> None:
        self.varying = varying
        self._recording: _Recording | None = None
        self._key: object = None

    def __call__(self, function: Function, *inputs: Tensor, weights: Tensor, spare: int) -> Tensor:
        """`spare` bytes may go to further copies of the graphs, each of which saves one rerun.

        `weights` is any of the function's own tensors: when it has moved, the graphs are stale.
        """
        if not _has_graphs(weights) or os.environ.get("TI_LINGBOT_GRAPHS") == "0":
            return recomputed(function, *inputs)
        key = weights.data_ptr(), [(x.shape, x.dtype) for x in inputs]
        if key != self._key:
            self.forget()  # first, so that both recordings are never in memory together
            with torch.cuda.device(weights.device), torch.enable_grad():
                self._recording = _Recording(function, inputs, self.varying, spare)
            self._key = key
        return _Call.apply(self._recording, *inputs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(Replay(self.varying))  # a recording is a cache, and cannot be copied

    def forget(self) -> None:
        self._recording = self._key = None


def _has_graphs(tensor: Tensor) -> bool:
    return tensor.is_cuda


class _Recording:
    """Copies of the graphs that read the same inputs, and take calls in turn."""

    def __init__(
        self, function: Function, examples: Sequence[Tensor], varying: int, spare: int
    ) -> None:
        self.inputs = [x.detach().clone(memory_format=torch.contiguous_format) for x in examples]
        self.leaves = [x.requires_grad_() for x in self.inputs[:varying]]
        record: Callable[..., Any] = functools.partial(
            torch.cuda.make_graphed_callables, function, (*self.inputs,), allow_unused_input=True
        )
        torch.cuda.empty_cache()
        before = torch.cuda.memory_reserved()
        copies = [record()]
        size = max(torch.cuda.memory_reserved() - before, 2**28)  # small ones need few copies
        spare = min(spare, torch.cuda.mem_get_info()[0] // 2)
        copies += [record(num_warmup_iters=0) for _ in range(spare // size)]
        self.turns = itertools.cycle(copies)
        self.holds: dict[Function, Tensor] = {}  # the output of the call whose activations each has

    def load(self, inputs: Sequence[Tensor]) -> None:
        for place, value in zip(self.inputs, inputs, strict=True):
            place.copy_(value)


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: _Recording, *inputs: Tensor) -> Tensor:
        ctx.recording, ctx.graphed = recording, next(recording.turns)
        ctx.save_for_backward(*inputs)
        recording.load(inputs)
        with torch.enable_grad():
            ctx.output = recording.holds[ctx.graphed] = ctx.graphed(*recording.inputs)
        return ctx.output.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        recording, inputs = ctx.recording, ctx.saved_tensors
        recording.load(inputs)  # the backward pass reads them too
        if recording.holds.pop(ctx.graphed, None) is not ctx.output:  # and overwrites activations
            ctx.graphed(*recording.inputs)
        pulled = torch.autograd.grad(
            ctx.output, recording.leaves, cotangent, retain_graph=True, allow_unused=True
        )
        gradients = [None if x is None else x.clone() for x in pulled]
        return None, *gradients, *[None] * (len(inputs) - len(gradients))
