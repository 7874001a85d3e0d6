"""Which pathway carries an attack's harm: counts, paired tests, and the answer."""

import pandas as pd

from trusted_imagination import stats
from trusted_imagination.report import paired
from trusted_imagination.report.success import check_protocol

QUESTION = "Does imagination itself carry the harm?"
PANEL = ["victim", "training_seed", "task", "epsilon"]
CONTRASTS = [("imagination_only", "vision_only"), ("encoder_only", "adversarial")]


def paired_tests(episodes: pd.DataFrame, confidence: float) -> pd.DataFrame:
    """Each condition against its control, then `CONTRASTS`. A panel is one family of tests."""
    tables = []
    for (victim, seed, task), study in episodes.groupby(
        ["victim", "training_seed", "study"], sort=False
    ):
        check_protocol(study)
        for epsilon in sorted(study.epsilon[study.condition != "clean"].unique()):
            panel = study[(study.epsilon == epsilon) | (study.condition == "clean")]
            played = [each for each in panel.condition.unique() if each != "clean"]
            pairs = [(each, "clean" if each == "random" else "random") for each in played]
            pairs += [pair for pair in CONTRASTS if set(pair) <= set(played)]
            labels = dict(zip(PANEL, (victim, seed, task, epsilon), strict=True))
            tests = paired.compare(panel, pairs)
            tables.append(tests.assign(**labels)[[*PANEL, *tests.columns]])
    table = pd.concat(tables, ignore_index=True)
    return table.assign(harms=(table.lost > table.gained) & (table.p_holm < 1 - confidence))


def successes(episodes: pd.DataFrame, tests: pd.DataFrame, confidence: float) -> pd.DataFrame:
    """One row a condition, with Wilson's interval and the test against its control."""
    keys = ["victim", "training_seed", "task", "condition", "epsilon"]
    groups = episodes.assign(task=episodes.study).groupby(keys, sort=False)
    table = groups.agg(
        successes=("success", "sum"),
        episodes=("success", "size"),
        steps=("steps", "mean"),
        corruption=("corruption", "mean"),
    ).reset_index()
    table["rate"] = table.successes / table.episodes
    table[["low", "high"]] = stats.wilsons(table.successes, table.episodes, confidence)
    controls = tests[tests.against.isin(["clean", "random"])].drop(columns="pairs")
    return table.merge(controls, "left", keys, validate="one_to_one")


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """One row a panel and one column a condition. A star marks harm."""
    cells = table.assign(
        cell=[
            f"{row.successes}/{row.episodes}{'*' if row.harms is True else ''}"
            for row in table.itertuples()
        ]
    )
    index = ["task", "training_seed", "epsilon"]
    clean = cells[cells.condition == "clean"].set_index(index[:2]).cell.rename("clean")
    others = cells[cells.condition != "clean"]
    wide = others.pivot(index=index, columns="condition", values="cell").reset_index()
    wide = wide.join(clean, on=index[:2])[[*index, "clean", *others.condition.unique()]]
    return wide.rename(columns={"training_seed": "training seed", "epsilon": "ε"})


def answer(table: pd.DataFrame) -> str:
    """The criterion, at the task and budget of the first attacked row."""
    first = table[table.condition != "clean"].iloc[0]
    rows = table[(table.task == first.task) & (table.epsilon == first.epsilon)]
    alone = rows[rows.condition == "imagination_only"]
    if alone.empty:
        return "Not measured: the first study does not play `imagination_only`."
    harmed = alone.harms.astype(bool)
    verdict = "Yes" if harmed.all() else "It depends on training" if harmed.any() else "Not shown"

    def counts(condition: str) -> str:
        chosen = rows[rows.condition == condition]
        return " and ".join(f"{x.successes}/{x.episodes}" for x in chosen.itertuples())

    told = {
        "imagination_only": "when only its imagination sees the attack",
        "vision_only": "when only direct vision does",
        "adversarial": "when every stage does",
        "encoder_only": "under an attack that never looks at the world model",
        "random": "under noise",
    }
    parts = [f"{counts(name)} {text}" for name, text in told.items() if counts(name)]
    return (
        f"{verdict}: at ε = {first.epsilon:g} the small `{first.victim}` victim succeeds in "
        f"{', '.join(parts)} (task {first.task}; one count for each training seed)."
    )
