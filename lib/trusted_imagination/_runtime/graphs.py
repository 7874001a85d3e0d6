"""Replay a function of tensors as one CUDA graph, which saves thousands of kernel launches."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

Function = Callable[..., Sequence[Tensor]]

WARM_UPS = 2


def graphed(function: Function, examples: Sequence[Tensor], *, tune: bool = False) -> Function:
    """`function` for inputs shaped like `examples`. Each call overwrites the last one's outputs.

    With `tune`, cuDNN picks its fastest convolutions, which are not repeatable.
    """
    if not examples[0].is_cuda:
        return function
    with torch.cuda.device(examples[0].device), _arithmetic(tune):
        inputs = [example.clone() for example in examples]
        # Libraries set themselves up, and the attack checks its input, on the first eager calls.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(WARM_UPS):
                function(*inputs)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side):
            outputs = function(*inputs)

    def replay(*values: Tensor) -> Sequence[Tensor]:
        for place, value in zip(inputs, values, strict=True):
            place.copy_(value)
        graph.replay()
        return outputs

    return replay


@contextlib.contextmanager
def _arithmetic(tune: bool) -> Iterator[None]:
    """The graph keeps the kernels chosen inside, TF32 among them. The user's settings come back."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        with torch.backends.cudnn.flags(enabled=True, benchmark=tune, deterministic=not tune):
            yield
    finally:
        torch.set_float32_matmul_precision(before)
