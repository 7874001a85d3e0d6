"""Success rates of closed-loop episodes, with their uncertainty."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from trusted_imagination import stats
from trusted_imagination.report.claims import require, row
from trusted_imagination.report.tables import with_interval

GROUP = ["victim", "task", "condition", "epsilon"]
COMPETENT = 0.5  # a victim with a lower clean success rate has too little to lose to test a claim
COMPETENCE = f"at least {COMPETENT:.0%} of clean episodes succeed"  # that precondition, in words
CONTROLS = {"clean": "clean less this", "random": "noise less this"}
ABLATED = ("successes", "episodes", "fall", "low", "high")


def check_protocol(episodes: pd.DataFrame, by: Sequence[str] = ()) -> None:
    """Refuse episodes that mix a victim's weights or one start's platforms, or that repeat.

    Different starts may come from different platforms: each is still a paired comparison.
    """
    if episodes.empty:
        raise ValueError("No episode matches. Run `dvc repro` to measure what params.yaml asks.")
    for column, keys in {"weights": ["victim"], "platform": ["victim", "task", "start"]}.items():
        kinds = episodes.groupby(keys)[column].nunique().reset_index()
        if not (mixed := kinds[kinds[column] > 1]).empty:
            where = ", ".join(f"{key} {mixed[key].iloc[0]}" for key in keys)
            raise ValueError(f"The episodes of {where} differ in {column}. Measure them together.")
    if episodes.duplicated([*GROUP, *by, "start", "seed"]).any():
        raise ValueError("An episode appears twice. Give each condition a name of its own.")


def count_successes(episodes: pd.DataFrame) -> pd.DataFrame:
    """Counts for each task, condition and budget. Episodes that are not paired are refused."""
    check_protocol(episodes)
    scenes = episodes.assign(scene=list(zip(episodes.start, episodes.seed, strict=True)))
    groups = scenes.groupby(GROUP, sort=False, dropna=False)
    if (groups.scene.agg(frozenset).groupby(["victim", "task"]).nunique() > 1).any():
        raise ValueError("The conditions are not paired. Give them the same starts and seeds.")
    counts = groups.success.agg(successes="sum", episodes="size").reset_index()
    return counts.sort_values(["victim", "task", "epsilon"], kind="stable", ignore_index=True)


def pool(counts: pd.DataFrame) -> pd.DataFrame:
    """Add the tasks up, as the task `all`. `task_count` and `design_effect` give the spread."""
    keys = [column for column in counts if column not in ("task", "successes", "episodes")]
    groups = counts.groupby(keys, sort=False, dropna=False)
    if groups.task.agg(frozenset).groupby("victim").nunique().max() > 1:
        raise ValueError("The conditions are not paired. Give them the same tasks.")
    pooled = groups[["successes", "episodes"]].sum().reset_index()
    effects = [stats.design_effect(own.successes, own.episodes) for _, own in groups]
    pooled = pooled.assign(task="all")[counts.columns]
    return pooled.assign(task_count=groups.size().to_numpy(), design_effect=effects)


def _effective(each: pd.Series, confidence: float) -> tuple[float, float]:
    """A row's successes and episodes. Those of pooled tasks are worth fewer."""
    spread = getattr(each, "task_count", 1), getattr(each, "design_effect", 0.0)
    size = stats.effective_size(each.episodes, *spread, confidence)
    return each.successes * (size / each.episodes), size


def fall(first: pd.Series, second: pd.Series, confidence: float) -> stats.Estimate:
    """One row's rate less another's, with Newcombe's interval over tasks."""
    both = *_effective(first, confidence), *_effective(second, confidence)
    return stats.difference(*both, confidence)


def success_rates(counts: pd.DataFrame, confidence: float) -> pd.DataFrame:
    """Add Wilson's interval, and Fisher's p against noise of that budget, or else against clean.

    A pooled row's interval is over its tasks. Fisher's test is the paper's, and ignores them.
    """
    rows = []
    for each in counts.itertuples():
        low, high = stats.wilson(*_effective(each, confidence), confidence)
        test: dict[str, object] = {"p": np.nan, "p_against": None}
        if each.condition != "clean" and (controls := _controls(counts, each)):
            control = controls[0]
            p = stats.fisher(each.successes, each.episodes, control.successes, control.episodes)
            test = {"p": p, "p_against": control.condition}
        rows.append({"rate": each.successes / each.episodes, "low": low, "high": high} | test)
    return counts.join(pd.DataFrame(rows, index=counts.index))


def _controls(counts: pd.DataFrame, each: pd.Series) -> list[pd.Series]:
    """The rows that this one is compared with: noise of its budget first, then clean."""
    others = counts[
        (counts.victim == each.victim)
        & (counts.task == each.task)
        & (counts.condition != each.condition)
    ]
    noise = others[(others.condition == "random") & (others.epsilon == each.epsilon)]
    return [*noise.itertuples(), *others[others.condition == "clean"].itertuples()]


def with_falls(rates: pd.DataFrame, confidence: float) -> pd.DataFrame:
    """Add how far each rate lies below clean, and below noise of its budget, as `drop` has it."""
    columns = {name: [f"below_{name}{end}" for end in ("", "_low", "_high")] for name in CONTROLS}
    rows = []
    for each in rates.itertuples():
        falls: dict[str, float] = {}
        for control in _controls(rates, each):
            falls |= zip(columns[control.condition], fall(control, each, confidence), strict=True)
        rows.append(falls)
    return rates.join(pd.DataFrame(rows, rates.index, [*columns["clean"], *columns["random"]]))


def falls(table: pd.DataFrame) -> pd.DataFrame:
    """The columns of `with_falls`, as readers see them."""
    cells = {
        heading: [with_interval(*fall) for fall in table.filter(like=f"below_{name}").to_numpy()]
        for name, heading in CONTROLS.items()
    }
    return pd.DataFrame(cells, table.index)


def ablation(episodes: pd.DataFrame, condition: str, confidence: float) -> dict[str, float]:
    """One victim's successes under `condition`, and their fall from the same scenes played clean.

    The keys begin with `condition`, so that a table can carry them for a claim's precondition.
    """
    scenes = episodes.loc[episodes.condition == condition, ["task", "start", "seed"]]
    both = episodes[episodes.condition.isin(["clean", condition])].merge(scenes)
    counts = pool(count_successes(both)).set_index("condition")
    own = counts.loc[condition]
    found = [own.successes, own.episodes, *fall(counts.loc["clean"], own, confidence)]
    return {f"{condition}_{name}": value for name, value in zip(ABLATED, found, strict=True)}


def ablated(table: pd.DataFrame, condition: str) -> tuple[str, stats.Estimate]:
    """What `ablation` put in a table: as text, and as an interval."""
    successes, episodes, *fall = (table[f"{condition}_{name}"].iloc[0] for name in ABLATED)
    return f"{successes}/{episodes}, a fall of {with_interval(*fall)}", stats.Estimate(*fall)


def clearly(fall: stats.Estimate, size: float) -> bool:
    """Is a fall at least this large, with an interval above 0?"""
    return fall.value >= size and fall.low > 0


def drop(
    counts: pd.DataFrame,
    control: tuple[str, float],
    treated: tuple[str, float],
    confidence: float,
    **where: object,
) -> tuple[str, stats.Estimate]:
    """How far success falls from one (condition, budget) to another: as text, and as an interval.

    The interval is Newcombe's. A claim that uses this requires a `COMPETENT` victim.
    """
    first, second, clean = (
        row(counts, condition=name, epsilon=epsilon, **where)
        for name, epsilon in (control, treated, ("clean", 0.0))
    )
    found = fall(first, second, confidence)
    told = [f"{each.condition} {each.successes}/{each.episodes}" for each in (first, second)]
    ours = f"{', '.join(told)}: a difference of {with_interval(*found)}"
    competent = clean.successes >= COMPETENT * clean.episodes
    require(competent, f"only {clean.successes}/{clean.episodes} clean episodes succeed", ours)
    return ours, found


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
    """Our rates `with_falls`, and the paper's, where both have counts."""
    shown = table[["task", "condition", "epsilon"]].rename(columns={"epsilon": "ε"})
    shown["ours"], shown["p"] = counted(table), tested(table)
    shown = shown.join(falls(table))
    shown[f"paper: {table.paper_victim.dropna().iloc[0]}"] = counted(table, "paper_")
    shown["paper's p"] = tested(table, "paper_")
    return shown


def reach(episodes: pd.DataFrame) -> pd.DataFrame:
    """Each condition's mean episode length, corruption and detector score."""
    groups = episodes.groupby(GROUP, sort=False)
    means = groups[["steps", "corruption", "detector"]].mean()
    table = groups.size().to_frame("episodes").join(means).reset_index()
    return table.sort_values(["victim", "task", "epsilon"], kind="stable", ignore_index=True)


def describe(episodes: pd.DataFrame) -> str:
    """The victim and the sample, for a caption."""
    victims = ", ".join(f"“{victim}”" for victim in episodes.victim.unique())
    return f"{victims} from {episodes.start.nunique()} paired starts per task"


def platforms(episodes: pd.DataFrame) -> str:
    """A sentence to end a caption with, if the episodes come from several platforms."""
    each = episodes.drop_duplicates("platform")
    if len(each) == 1:
        return ""
    names = each.platform + " (" + each.device + ")"
    return f" The starts were played on {len(each)} platforms: {', '.join(names)}."
