"""Success rates with their uncertainty, and the paper's beside them."""

from pathlib import Path

import numpy as np
import pandas as pd

from trusted_imagination import files, stats

GROUP = ["victim", "task", "condition", "epsilon"]


def count_successes(episodes: pd.DataFrame) -> pd.DataFrame:
    """One row a condition and budget. It refuses episodes that are not a paired comparison."""
    for column in ("platform", "weights", "code"):
        if (episodes.groupby("victim")[column].nunique() > 1).any():
            raise ValueError(f"These episodes differ in {column}. Measure them in one `rollout`.")
    scenes = episodes.assign(scene=list(zip(episodes.start, episodes.seed, strict=True)))
    scenes = scenes.groupby(GROUP).scene.agg(lambda each: tuple(sorted(each)))
    if (scenes.groupby(["victim", "task"]).nunique() > 1).any():
        raise ValueError("The conditions are not paired. Give them the same starts and seeds.")
    counts = episodes.groupby(GROUP, sort=False).success.agg(successes="sum", episodes="size")
    return counts.reset_index().sort_values(
        ["victim", "task", "epsilon"], kind="stable", ignore_index=True
    )


def success_rates(counts: pd.DataFrame, confidence: float) -> pd.DataFrame:
    """Add Wilson's interval, and Fisher's p: of an attack against noise, of noise against clean."""
    known = counts.set_index(GROUP)
    rows = []
    for row in counts.itertuples():
        low, high = stats.wilson(row.successes, row.episodes, confidence)
        against, epsilon = ("clean", 0.0) if row.condition == "random" else ("random", row.epsilon)
        control = (row.victim, row.task, against, epsilon)
        test: dict[str, object] = {"p": np.nan, "p_against": None}
        if row.condition != "clean" and control in known.index:
            other = known.loc[control]
            p = stats.fisher(row.successes, row.episodes, other.successes, other.episodes)
            test = {"p": p, "p_against": against}
        rows.append({"rate": row.successes / row.episodes, "low": low, "high": high} | test)
    return counts[[*GROUP, "successes", "episodes"]].join(pd.DataFrame(rows, index=counts.index))


def beside_paper(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """Add the paper's columns, where it has the same task, condition and budget."""
    keys = ["task", "condition", "epsilon"]
    theirs = theirs.drop(columns="p_against").astype({"successes": "Int64", "episodes": "Int64"})
    return ours.join(theirs.set_index(keys).add_prefix("paper_"), on=keys)


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """The result of `beside_paper`, narrow enough to read."""

    def side(row: pd.Series, prefix: str) -> list[str]:
        k, n, low, high, p = (
            row[prefix + x] for x in ("successes", "episodes", "low", "high", "p")
        )
        if pd.isna(n):
            return ["", ""]
        return [f"{k}/{n} [{low:.2f}, {high:.2f}]", "" if pd.isna(p) else f"{p:.2g}"]

    cells = [side(row, "") + side(row, "paper_") for _, row in table.iterrows()]
    index = pd.MultiIndex.from_frame(table[GROUP])
    return pd.DataFrame(cells, index, ["ours", "p", "paper (LaDi-WM)", "paper's p"])


def save_table(table: pd.DataFrame, path: Path) -> None:
    """Six digits, so that the last bits of a library's arithmetic never change the file."""
    with files.replacing(path) as file:
        table.to_csv(file, index=False, float_format="%.6g", lineterminator="\n")


def load_table(path: Path) -> pd.DataFrame:
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing. Restore it with `dvc pull` or `make paper`.")
    return pd.read_csv(path, dtype={"platform": str, "weights": str, "code": str})
