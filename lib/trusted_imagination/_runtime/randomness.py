"""The global generators of torch, NumPy and Python, which a user's function may draw from."""
# ruff: noqa: NPY002

import contextlib
import random
from collections.abc import Callable, Iterator

import numpy as np
import torch


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed them all, and afterwards give the user's states back."""
    gpus = [device] if device.type == "cuda" else []
    before = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])


def draws(function: Callable[[], object], device: torch.device) -> bool:
    """Does a call draw from any of them?"""

    def following(call: Callable[[], object]) -> list[float]:
        with seeded(0, device):
            call()
            from_torch = [torch.rand(1, device=each).item() for each in ("cpu", device)]
            return [*from_torch, random.random(), np.random.random()]

    return following(function) != following(lambda: None)
