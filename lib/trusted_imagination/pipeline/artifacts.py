"""The artifacts of the probe experiments: compact, and the same bytes for the same numbers."""

import gzip
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from trusted_imagination._runtime import files, provenance
from trusted_imagination.report.tables import load_table

if TYPE_CHECKING:
    from trusted_imagination.victims.protocol import Victim

PAPER_SCALE = 2  # artifacts hold budgets on [0, 1], and LingBot-VA's pixels span [−1, 1]
DIGITS = "%.4g"


def budget(epsilon: float) -> str:
    """A budget on both scales, for a caption."""
    return f"ε = {epsilon:g} ({PAPER_SCALE * epsilon:g} on the paper's scale)"


def as_saved(value: float) -> float:
    """What `save_rows` keeps of a number such as 8/255, to find its rows by."""
    return float(DIGITS % value)


def traced(rows: pd.DataFrame, victim: "Victim") -> pd.DataFrame:
    """The rows, with the commit, weights and platform that measured them. Episodes have theirs."""
    from trusted_imagination.identity.victims import weights_digest
    from trusted_imagination.observations import device_name

    machine = provenance.machine()
    platform = f"{device_name(victim)}; {machine['processor']}; torch {machine['torch']}"
    return rows.assign(
        commit=provenance.commit(), weights=weights_digest(victim), platform=platform
    )


def save_rows(rows: pd.DataFrame, path: Path) -> None:
    """Four significant digits, and compressed if the name ends in `.gz`."""
    text = rows.to_csv(index=False, float_format=DIGITS, lineterminator="\n").encode()
    with files.replacing(path) as file:
        file.write(gzip.compress(text, mtime=0) if path.suffix == ".gz" else text)


def load_rows(path: Path, victims: Sequence[str]) -> pd.DataFrame:
    """The rows of these victims, in that order. Those of probes never mix devices."""
    rows = load_table(path)
    for victim in victims:
        # The starts of episodes may differ in platform, since each is compared with itself.
        column = "device" if "device" in rows and "success" not in rows else "victim"
        devices = rows[column][rows.victim == victim].unique()
        if len(devices) != 1:
            fault = f"mixes {' and '.join(devices)} for" if len(devices) else "has no rows of"
            raise ValueError(f"{path} {fault} `{victim}`. Measure it again with `dvc repro`.")
    return pd.concat(
        [rows[rows.victim == each] for each in dict.fromkeys(victims)], ignore_index=True
    )


def save_arrays(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    with files.replacing(path) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(files.pulled(path), allow_pickle=False) as arrays:
        return dict(arrays)
