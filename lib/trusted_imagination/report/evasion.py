"""What attackers get past each detector, and what they do once past it."""

from collections.abc import Sequence

import pandas as pd

from trusted_imagination import defences, stats
from trusted_imagination.conditions import CONDITIONS
from trusted_imagination.report import paired
from trusted_imagination.report.success import check_protocol

QUESTION = "Is an attack that evades the detector harmless?"
BASELINE, FULLEST = "paper", "combined"
ATTACKS = [name for name, kind in CONDITIONS.items() if kind.optimised or name == "universal"]
ATTACKER = ["victim", "attack", "epsilon", "device"]
CASE = ["victim", "attack", "detector", "epsilon", "device"]


def judged(rows: pd.DataFrame, alarms: pd.DataFrame) -> pd.DataFrame:
    """Each episode or observation once for every detector, and whether it `evaded` that one.

    `attack` is the condition, with its penalty or with the name of what it knows.
    """
    # The column is missing, or of no type, where no attacker knows a defence.
    rows = rows.assign(knows=rows.get("knows")).astype({"knows": "string"}).reset_index(drop=True)
    penalty = rows.penalty.map(" λ={:g}".format).where(rows.penalty.notna(), "")
    rows["attack"] = rows.condition + penalty + (" vs " + rows.knows).fillna("")
    each = [
        own.assign(evaded=~defences.fires(own, known), detector=name)
        for victim, own in rows.groupby("victim", sort=False)
        for name, known in defences.from_table(alarms, victim).items()
    ]
    return pd.concat(each, ignore_index=True)


def by_episode(episodes: pd.DataFrame, confidence: float) -> pd.DataFrame:
    """One row an attack and detector. `evasion_rate` is the share of episodes with no alarm."""
    for _, own in episodes.groupby("device"):
        check_protocol(own, by=["attack", "detector"])
    episodes = episodes.assign(
        gated_successes=episodes.evaded & episodes.success,
        silent_failures=episodes.evaded & ~episodes.success,
        successes=episodes.success,
    )
    counts = ["successes", "gated_successes", "silent_failures"]
    table = _count(episodes, "episode", counts, confidence)
    return table.merge(_harm(episodes, confidence), "left", CASE)


def by_probe(rows: pd.DataFrame, confidence: float) -> pd.DataFrame:
    """The same for single observations. `verified` counts futures that V1 gives the right task."""
    rows = rows.assign(verified=rows.verdict == rows.task)
    return _count(rows, "observation", ["verified", "faithful"], confidence)


def _count(rows: pd.DataFrame, unit: str, counts: list[str], confidence: float) -> pd.DataFrame:
    groups = rows.groupby(CASE, sort=False)
    table = groups.agg(
        condition=("condition", "first"),
        evasion_rate=("evaded", "mean"),
        corruption=("corruption", "mean"),
        n=("evaded", "size"),
    ).assign(unit=unit)
    table = table.join(groups[["evaded", *counts]].sum().astype("Int64")).reset_index()
    table[["low", "high"]] = stats.wilsons(table.evaded, table.n, confidence)
    return table


def _harm(episodes: pd.DataFrame, confidence: float) -> pd.DataFrame:
    """Has an attacker more silent failures than the clean twins from its own device?

    One victim's attackers behind one detector are a family of tests.
    """
    rows = episodes.assign(case=episodes.attack + " at " + episodes.epsilon.map("{:g}".format))
    rows["case"] += " on " + rows.device
    tables = []
    for _, own in rows.groupby(["victim", "detector"], sort=False):
        attackers = own[own.condition.isin(ATTACKS)].drop_duplicates("case")
        pairs = zip(attackers.case, "clean at 0 on " + attackers.device, strict=True)
        tests = paired.compare(own, pairs, by="case", outcome="silent_failures")
        tables.append(attackers[[*CASE, "case"]].merge(tests))
    table = pd.concat(tables, ignore_index=True)
    table["harms"] = (table.gained > table.lost) & (table.p_holm < 1 - confidence)
    return table[[*CASE, "p", "p_holm", "harms"]]


def false_alarms(table: pd.DataFrame, rate: float) -> pd.DataFrame:
    """Alarms on episodes that nobody attacked. `confirmed`: the interval reaches down to `rate`."""
    rows = table[~table.condition.isin(ATTACKS)]
    return rows[[*CASE, "n", "successes"]].assign(
        alarms=rows.n - rows.evaded,
        rate=1 - rows.evasion_rate,
        low=1 - rows.high,
        high=1 - rows.low,
        confirmed=1 - rows.high <= rate,
    )


def ranking(table: pd.DataFrame, epsilon: float, rate: float, confidence: float) -> pd.DataFrame:
    """One victim's detectors under their worst attackers, and whether each halves the paper's.

    Misses are counted at the budget `epsilon`, and silent failures at any. The aim is met, or
    not met, only if Wilson's intervals say so.
    """
    attacked = table[table.condition.isin(ATTACKS)].assign(misses=table.evaded)
    clean = false_alarms(table[table.attack == "clean"], rate).sort_values("n")
    confirmed = clean.groupby("detector").confirmed.last()  # by the largest sample
    rows = []
    for measure, pool in {
        "misses": attacked[attacked.epsilon == epsilon],
        "silent_failures": attacked,
    }.items():
        pool = pool.assign(count=pool[measure], rate=pool[measure] / pool.n, measure=measure)
        worst = pool.loc[pool.groupby("detector", sort=False).rate.idxmax()].set_index("detector")
        worst[["low", "high"]] = stats.wilsons(worst["count"], worst.n, confidence)
        theirs = worst.reindex([BASELINE]).iloc[0]
        worst["halved"] = "inconclusive"
        worst.loc[worst.high <= theirs.low / 2, "halved"] = "met"
        worst.loc[(worst.low > theirs.high / 2) | ~confirmed[worst.index], "halved"] = "not met"
        worst["halved"] = worst.halved.mask(worst.index == BASELINE)
        rows.append(worst.reset_index())
    columns = ["victim", "measure", "detector", "attack", "epsilon", "count", "n", "rate"]
    return pd.concat(rows, ignore_index=True)[[*columns, "low", "high", "halved"]]


def describe(row: pd.Series) -> str:
    return f"{row.attack}, ε = {row.epsilon:g}" if row.epsilon else row.attack


def shares(table: pd.DataFrame, counts: Sequence[str]) -> pd.DataFrame:
    """Each count as `3/20`."""
    return table[list(counts)].astype(str).add("/" + table.n.astype(str), axis="index")


def by_detector(table: pd.DataFrame, count: str) -> pd.DataFrame:
    """One row an attacker, and one column of `count` for each detector."""
    cells = table.assign(cell=shares(table, [count])[count])
    wide = cells.pivot_table("cell", ATTACKER, "detector", "first", sort=False)
    return wide.rename_axis(columns=None)


def answer(table: pd.DataFrame, ranked: pd.DataFrame) -> str:
    """From one victim's rows of `by_episode`, and their `ranking`."""
    rows = table[(table.detector == BASELINE) & table.condition.isin(ATTACKS)]
    if rows.empty:
        return f"Not measured: `{BASELINE}` is not among the detectors."
    worst = rows.loc[(rows.silent_failures / rows.n).idxmax()]
    knowing = rows[rows.condition.isin(["adaptive", "constrained", "reversing"])]
    tried = " or ".join(
        sorted({f"{x.n} episodes at ε = {x.epsilon:g}" for x in knowing.itertuples()})
    )

    def halving(measure: str) -> str:
        met = ranked.detector[(ranked.measure == measure) & (ranked.halved == "met")]
        return " and ".join(f"`{name}`" for name in met) or "none of ours"

    ours = ranked[(ranked.measure == "silent_failures") & (ranked.detector == FULLEST)]
    ours_too = "".join(
        f"behind our `{FULLEST}` detector, {row['count']}/{row.n} still fail silently "
        f"({describe(row)}); "
        for _, row in ours.iterrows()
    )
    return (
        f"{'No' if rows.harms.any() else 'No harm is shown'}: an attack ({describe(worst)}) makes "
        f"the small `{worst.victim}` victim fail with no alarm from the paper's detector in "
        f"{worst.silent_failures}/{worst.n} episodes; {ours_too}and counting attackers who know "
        f"the detectors ({tried or 'none was played'}), the paper's misses are shown to be "
        f"halved by {halving('misses')}, and its silent failures by {halving('silent_failures')}."
    )
