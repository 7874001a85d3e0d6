"""Play a clean and an attacked episode live, and picture them side by side."""

import tempfile
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import UInt8

from trusted_imagination.episodes.rollout import rollout
from trusted_imagination.episodes.store import Store
from trusted_imagination.report.video import side_by_side
from trusted_imagination.victims.protocol import Victim

LOOKS_A_SECOND = 8  # twice real time


def film(
    victim: Victim, condition: str, **settings: Any
) -> tuple[pd.DataFrame, list[UInt8[np.ndarray, "height width 3"]]]:
    """The two episodes' rows, and one picture a look. `settings` go to `rollout`."""
    frames = defaultdict(list)
    with tempfile.TemporaryDirectory() as empty:  # so that both episodes are really played
        table = rollout(
            victim,
            condition=["clean", condition],
            store=empty,
            watch=lambda look: frames[look.trial.treatment.condition].append(look.pixels[-1]),
            **settings,
        )
        episodes = sorted(Store(empty), key=lambda each: each.trial.treatment.condition != "clean")
    pictures = list(side_by_side(episodes, frames, victim.chunk))
    return table, pictures + pictures[-1:] * 2 * LOOKS_A_SECOND  # time to read the outcome
