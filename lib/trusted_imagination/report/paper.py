"""Read the paper's own numbers. They are shown beside ours and never enter our computations."""

from pathlib import Path

import pandas as pd

from trusted_imagination._runtime.choices import check_choice
from trusted_imagination.report.tables import load_table


def numbers(root: Path, item: str) -> pd.DataFrame:
    """The rows of data/paper.csv for one table or section, indexed by `name`.

    The columns up to `measure` say which of our rows each number belongs beside, with `epsilon`
    converted to pixels in [0, 1]. `value` is `reported` as a number, where it is one.
    """
    table = load_table(root / "data" / "paper.csv")
    check_choice("item of the paper", item, table["item"].unique().tolist())
    rows = table[table["item"] == item].set_index("name")
    rows["epsilon"] /= rows.pixel_range
    keys = rows.loc[:, "role":"measure"].drop(columns="pixel_range").dropna(axis=1, how="all")
    value = pd.to_numeric(rows.reported.str.split(" ± ").str[0], errors="coerce")
    return keys.assign(reported=rows.reported, value=value, victim=rows.victim)


def counts(root: Path, item: str) -> pd.DataFrame:
    """A table of `successes/episodes`, in the form of `success.count_successes`."""
    rows = numbers(root, item).reset_index(drop=True).astype({"task": int})
    rows[["successes", "episodes"]] = rows.reported.str.split("/", expand=True).astype(int)
    return rows[["condition", "epsilon", "successes", "victim", "task", "episodes"]]
