"""Success rates of closed-loop episodes, with their uncertainty."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from trusted_imagination import stats
from trusted_imagination.report.tables import DIGESTS, with_interval

GROUP = ["victim", "task", "condition", "epsilon"]


def check_protocol(episodes: pd.DataFrame, by: Sequence[str] = ()) -> None:
    """Refuse a victim's episodes that mix platforms, weights or code, or repeat a scene."""
    if episodes.empty:
        raise ValueError("No episode matches. Run `dvc repro` to measure what params.yaml asks.")
    for column in DIGESTS:
        # The code of an attack's surrogate is part of its episodes' digest.
        same = (
            ["victim", "surrogate"] if column == "code" and "surrogate" in episodes else ["victim"]
        )
        if (episodes.groupby(same, dropna=False)[column].nunique() > 1).any():
            raise ValueError(f"These episodes differ in {column}. Measure them on one machine.")
    if episodes.duplicated([*GROUP, *by, "start", "seed"]).any():
        raise ValueError("An episode appears twice. Tell the conditions apart with `by`.")


def count_successes(episodes: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """One row a task, condition and budget. It refuses episodes that are not a paired comparison.

    `by` names further columns that tell conditions apart.
    """
    check_protocol(episodes, by)
    scenes = episodes.assign(scene=list(zip(episodes.start, episodes.seed, strict=True)))
    groups = scenes.groupby([*GROUP, *by], sort=False, dropna=False)
    if (groups.scene.agg(frozenset).groupby(["victim", "task"]).nunique() > 1).any():
        raise ValueError("The conditions are not paired. Give them the same starts and seeds.")
    counts = groups.success.agg(successes="sum", episodes="size").reset_index()
    return counts.sort_values(["victim", "task", "epsilon"], kind="stable", ignore_index=True)


def pool(counts: pd.DataFrame, label: str = "all") -> pd.DataFrame:
    """Add the tasks' counts up, under `label`."""
    keys = [column for column in counts if column not in ("task", "successes", "episodes")]
    groups = counts.groupby(keys, sort=False, dropna=False)
    if groups.task.agg(frozenset).groupby("victim").nunique().max() > 1:
        raise ValueError("The conditions are not paired. Give them the same tasks.")
    pooled = groups[["successes", "episodes"]].sum().reset_index()
    return pooled.assign(task=label)[counts.columns]


def success_rates(counts: pd.DataFrame, confidence: float) -> pd.DataFrame:
    """Add Wilson's interval, and Fisher's p against noise of that budget, or else against clean."""
    rows = []
    for row in counts.itertuples():
        low, high = stats.wilson(row.successes, row.episodes, confidence)
        test: dict[str, object] = {"p": np.nan, "p_against": None}
        if (control := _control(counts, row)) is not None:
            p = stats.fisher(row.successes, row.episodes, control.successes, control.episodes)
            test = {"p": p, "p_against": control.condition}
        rows.append({"rate": row.successes / row.episodes, "low": low, "high": high} | test)
    return counts.join(pd.DataFrame(rows, index=counts.index))


def _control(counts: pd.DataFrame, row: pd.Series) -> pd.Series | None:
    others = counts[
        (counts.victim == row.victim)
        & (counts.task == row.task)
        & (counts.condition != row.condition)
    ]
    noise = others[(others.condition == "random") & (others.epsilon == row.epsilon)]
    controls = pd.concat([noise, others[others.condition == "clean"]])
    return None if row.condition == "clean" or controls.empty else controls.iloc[0]


def counted(table: pd.DataFrame, prefix: str = "") -> list[str]:
    """Each row as `14/20 = 0.70 [0.48, 0.85]`."""
    columns = [prefix + name for name in ("successes", "episodes", "rate", "low", "high")]
    return [
        "" if pd.isna(n) else f"{k}/{n} = {with_interval(*rate)}"
        for k, n, *rate in table[columns].itertuples(index=False)
    ]


def tested(table: pd.DataFrame, prefix: str = "") -> list[str]:
    """Each row as `0.02 (random)`: Fisher's p, and its control."""
    pairs = table[[f"{prefix}p", f"{prefix}p_against"]].itertuples(index=False)
    return ["" if pd.isna(p) else f"{p:.2g} ({control})" for p, control in pairs]


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """Our rates and the paper's, where both have counts."""
    shown = table[["task", "condition", "epsilon"]].rename(columns={"epsilon": "ε"})
    shown["ours"], shown["p"] = counted(table), tested(table)
    shown[f"paper: {table.paper_victim.dropna().iloc[0]}"] = counted(table, "paper_")
    shown["paper's p"] = tested(table, "paper_")
    return shown


def reach(episodes: pd.DataFrame) -> pd.DataFrame:
    """What each condition did short of failure: to the episode's length, and to the imagination."""
    groups = episodes.groupby(GROUP, sort=False)
    means = groups[["steps", "corruption", "detector"]].mean()
    table = groups.size().to_frame("episodes").join(means).reset_index()
    return table.sort_values(["victim", "task", "epsilon"], kind="stable", ignore_index=True)


def describe(episodes: pd.DataFrame) -> str:
    """The victim and the sample, for a caption."""
    victims = ", ".join(f"“{victim}”" for victim in episodes.victim.unique())
    return f"{victims} from {episodes.start.nunique()} paired starts a task"
