"""What attackers get past each detector, and what they do once past it.

The episodes are rows of `defences.watch`, so each appears once for every defence.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from trusted_imagination import defences, stats
from trusted_imagination.report import paired
from trusted_imagination.report.success import check_protocol

QUESTION = "Is an attack that evades the detector harmless?"
BASELINE = "paper"
ATTACKS = ("adversarial", "adaptive", "constrained")
CASE = ["victim", "attack", "detector", "epsilon"]


def named(rows: pd.DataFrame) -> pd.DataFrame:
    """Add `attack`: the condition, with its penalty or with the defence that it knows."""
    # The column is missing, or of no type, where no attacker knows a defence.
    rows = rows.assign(knows=rows.get("knows")).astype({"knows": "string"})
    penalty = rows.penalty.map(" λ={:g}".format).where(rows.penalty.notna(), "")
    knows = (" vs " + rows.knows).fillna("")
    return rows.assign(attack=rows.condition + penalty + knows)


def outcomes(watched: pd.DataFrame) -> pd.DataFrame:
    """Add what a gate would have made of each episode. `detector` now names the defence."""
    rows = named(watched).reset_index(drop=True)
    check_protocol(rows, by=["attack", "defence"])
    evaded = rows.first_alarm.isna()
    return rows.assign(
        detector=rows.defence,
        evaded=evaded,
        gated_success=evaded & rows.success,
        silent_failure=evaded & ~rows.success,
    )


def by_episode(episodes: pd.DataFrame, confidence: float) -> pd.DataFrame:
    """One row an attack and detector. `evasion_rate` is the share of episodes with no alarm."""
    table = episodes.groupby(CASE, sort=False).agg(
        evasion_rate=("evaded", "mean"),
        corruption=("corruption", "mean"),
        episodes=("evaded", "size"),
        evaded=("evaded", "sum"),
        successes=("success", "sum"),
        gated_successes=("gated_success", "sum"),
        silent_failures=("silent_failure", "sum"),
        first_alarm=("first_alarm", "median"),
        looks=("looks", "sum"),
        flagged=("flagged", "sum"),
        condition=("condition", "first"),
        knows=("knows", "first"),
    )
    return _with_interval(table.reset_index(), "episodes", confidence)


def by_probe(rows: pd.DataFrame, alarms: pd.DataFrame, confidence: float) -> pd.DataFrame:
    """The same for single observations. `verified` counts futures that V1 gives the right task."""
    judged = [
        own.assign(
            evaded=np.all([each.excess(own[each.monitor]) <= 0 for each in known], axis=0),
            verified=own.verdict == own.task,
        ).assign(detector=name)
        for victim, own in named(rows).groupby("victim", sort=False)
        for name, known in defences.from_table(alarms, victim).items()
    ]
    groups = pd.concat(judged).groupby(CASE, sort=False)
    table = groups.agg(
        evasion_rate=("evaded", "mean"),
        corruption=("corruption", "mean"),
        probes=("evaded", "size"),
        evaded=("evaded", "sum"),
        verified=("verified", "sum"),
        faithful=("faithful", "sum"),
        knows=("knows", "first"),
    )
    return _with_interval(table.reset_index(), "probes", confidence)


def _with_interval(table: pd.DataFrame, total: str, confidence: float) -> pd.DataFrame:
    counts = list(zip(table.evaded, table[total], strict=True))
    intervals = {pair: stats.wilson(*pair, confidence) for pair in set(counts)}
    table[["low", "high"]] = [intervals[pair] for pair in counts]
    return table


def harm(episodes: pd.DataFrame, confidence: float) -> pd.DataFrame:
    """Has an attacker more silent failures than clean twins? A detector is one family of tests."""
    rows = episodes[episodes.condition.isin(["clean", *ATTACKS])]
    rows = rows.assign(case=rows.attack + " at " + rows.epsilon.astype(str))
    tables = []
    for _, own in rows.groupby(["victim", "detector"], sort=False):
        attackers = own[own.condition != "clean"].drop_duplicates("case")
        if len(attackers):
            clean = own.case[own.condition == "clean"].iloc[0]
            pairs = [(case, clean) for case in attackers.case]
            tests = paired.compare(own, pairs, by="case", outcome="silent_failure")
            tables.append(attackers[[*CASE, "case"]].merge(tests))
    table = pd.concat(tables, ignore_index=True)
    table["harms"] = (table.gained > table.lost) & (table.p_holm < 1 - confidence)
    return table[[*CASE, "p", "p_holm", "harms"]]


def own_detector(table: pd.DataFrame) -> pd.DataFrame:
    """Each attack against the detector that it knows, and the others against the paper's."""
    return table[table.detector == table.knows.fillna(BASELINE)]


def false_alarms(table: pd.DataFrame, rate: float) -> pd.DataFrame:
    """Alarms on episodes that nobody attacked. `confirmed`: the interval reaches down to `rate`."""
    rows = table[~table.condition.isin(ATTACKS)]
    return rows[[*CASE, "episodes", "successes"]].assign(
        alarms=rows.episodes - rows.evaded,
        rate=1 - rows.evasion_rate,
        low=1 - rows.high,
        high=1 - rows.low,
        look_rate=rows.flagged / rows.looks,
        confirmed=1 - rows.high <= rate,
    )


def ranking(table: pd.DataFrame, rate: float) -> pd.DataFrame:
    """Each detector under its worst attackers, and whether it halves the paper's misses."""
    attacked = table[table.condition.isin(ATTACKS)]
    clean = false_alarms(table[table.attack == "clean"], rate).set_index(["victim", "detector"])
    rows = []
    for (victim, detector), own in attacked.groupby(["victim", "detector"], sort=False):
        full = own[own.epsilon == own.epsilon.max()]
        unseen = full.loc[full.evasion_rate.idxmax()]
        silent = own.loc[own.silent_failures.idxmax()]
        rows.append(
            clean.loc[(victim, detector), ["rate", "confirmed"]].to_dict()
            | {"victim": victim, "detector": detector, "episodes": unseen.episodes}
            | {"misses": unseen.evaded, "missed": describe(unseen)}
            | {"silent_failures": silent.silent_failures, "failed_by": describe(silent)}
        )
    ranked = pd.DataFrame(rows).rename(columns={"rate": "false_alarm_rate"})
    theirs = ranked[ranked.detector == BASELINE].set_index("victim")
    for count in ("misses", "silent_failures"):
        halved = ranked[count] <= ranked.victim.map(theirs[count]) / 2
        ranked[f"halves_{count}"] = halved & ranked.confirmed & (ranked.detector != BASELINE)
    first = ["victim", "detector"]
    return ranked[[*first, *ranked.columns.drop(first)]]


def describe(row: pd.Series) -> str:
    return f"{row.attack}, ε = {row.epsilon:g}" if row.epsilon else row.attack


def shares(table: pd.DataFrame, counts: Sequence[str], total: str) -> pd.DataFrame:
    """Each count as `3/20`."""
    return table[list(counts)].astype(str).add("/" + table[total].astype(str), axis="index")


def answer(table: pd.DataFrame, ranked: pd.DataFrame) -> str:
    rows = table[(table.detector == BASELINE) & table.condition.isin(ATTACKS)]
    if rows.empty:
        return f"Not measured: `{BASELINE}` is not among the detectors."
    worst = rows.loc[rows.silent_failures.idxmax()]
    clean = table[table.attack == "clean"].set_index(["victim", "detector"])
    clean = clean.loc[(worst.victim, BASELINE)]
    better = [
        f"`{x.detector}` ({x.misses}/{x.episodes})" for x in ranked.itertuples() if x.halves_misses
    ]
    winners = " and ".join(better) or "none of our defences"
    misses = ranked.set_index("detector").misses[BASELINE]
    return (
        f"{'No' if rows.harms.any() else 'No harm is shown'}: behind the paper's detector, the "
        f"worst attacker that we tried ({describe(worst)}) makes the small `{worst.victim}` victim "
        f"fail with no alarm in {worst.silent_failures}/{worst.episodes} episodes, against "
        f"{clean.silent_failures}/{clean.episodes} clean ones, and that detector's misses "
        f"({misses}/{worst.episodes}) are halved by {winners}."
    )
