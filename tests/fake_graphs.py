"""CUDA graphs, imitated on a CPU: recorded kernels run again on the very same memory."""

import contextlib
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trusted_imagination.victims.published import replay

ASK_THE_HOST = {"_local_scalar_dense", "nonzero", "lift_fresh", "equal"}


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.kernels, self.shares, self.replays = [], None, 0

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        assert kernel.overloadpacket.__name__ not in ASK_THE_HOST, f"{kernel} cannot be recorded"
        result = kernel(*args, **(kwargs or {}))
        given = {x.untyped_storage().data_ptr() for x in tree_leaves(args) if torch.is_tensor(x)}
        made = [
            x if torch.is_tensor(x) and x.untyped_storage().data_ptr() not in given else None
            for x in tree_leaves(result)
        ]
        if kernel._schema.is_mutable or any(x is not None for x in made):
            self.kernels.append((kernel, args, kwargs or {}, made))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for kernel, args, kwargs, made in self.kernels:
            for place, value in zip(made, tree_leaves(kernel(*args, **kwargs)), strict=True):
                if place is not None:
                    place.copy_(value)
        for *_, made in self.shares.kernels if self.shares else ():  # it may reuse their memory
            for place in made:
                if place is not None and place.is_floating_point():
                    place.fill_(torch.nan)


def install(monkeypatch, free):
    """Make `replay` take its GPU path, with `free` bytes. Returns the list of its graphs."""
    graphs = []

    def record(graph, pool):
        graph.shares = pool[-1] if pool else None
        pool.append(graph)
        graphs.append(graph)
        return graph

    monkeypatch.setattr(replay, "_has_graphs", lambda tensor: True)
    monkeypatch.setattr(torch.cuda.graphs, "graph_pool_handle", list)
    for name, fake in {
        "CUDAGraph": Graph,
        "graph": record,
        "device": contextlib.nullcontext,
        "stream": contextlib.nullcontext,
        "memory_reserved": lambda: 0,
        "mem_get_info": lambda: (free, free),
        **dict.fromkeys(["Stream", "synchronize", "empty_cache"], Mock()),
    }.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    return graphs
