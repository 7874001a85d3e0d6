"""Replay a function of tensors as one CUDA graph, which saves thousands of kernel launches."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Function = Callable[..., Sequence[Tensor]]


def graphed(function: Function, examples: Sequence[Tensor]) -> Function:
    """`function` for inputs shaped like `examples`. Each call overwrites the last one's outputs."""
    if not examples[0].is_cuda:
        return function
    with torch.cuda.device(examples[0].device):
        inputs = [example.clone() for example in examples]
        # Libraries set themselves up, and the attack checks its input, on the first eager calls.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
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
