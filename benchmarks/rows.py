"""A row of results/benchmarks.csv."""

import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

Result = TypeVar("Result")


class Row(NamedTuple):
    benchmark: str
    device: str
    baseline: float
    ours: float
    unit: str
    against: str

    @property
    def ratio(self) -> float:
        """Above 1 is in our favour."""
        return self.ours / self.baseline if "/s" in self.unit else self.baseline / self.ours


def timed(function: Callable[[], Result]) -> tuple[float, Result]:
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result
