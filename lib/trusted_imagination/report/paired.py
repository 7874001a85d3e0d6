"""Compare conditions that were played from the same scenes."""

from collections.abc import Iterable, Sequence

import pandas as pd
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

SCENE = ["task", "start", "seed"]


def compare(
    episodes: pd.DataFrame,
    pairs: Iterable[tuple[str, str]],
    *,
    by: str = "condition",
    outcome: str = "success",
    scene: Sequence[str] = SCENE,
) -> pd.DataFrame:
    """Exact two-sided McNemar tests of (treatment, control), with Holm's correction over them all.

    `gained` counts the scenes that have the outcome under the treatment alone, and `lost` those
    that have it under the control alone. A control may have more scenes than its treatment.
    """
    if episodes.duplicated([by, *scene]).any():
        raise ValueError(f"A scene appears twice under one `{by}`. Compare one study at a time.")
    outcomes = episodes.pivot_table(outcome, list(scene), by)
    rows = []
    for treatment, control in pairs:
        both = outcomes.reindex(columns=[treatment, control]).dropna(subset=treatment)
        if both.empty or both[control].isna().any():
            raise ValueError(f"`{treatment}` is not paired with `{control}`. Share their starts.")
        change = both[treatment] - both[control]
        gained, lost = int((change > 0).sum()), int((change < 0).sum())
        p = mcnemar([[0, gained], [lost, 0]], exact=True).pvalue
        rows.append((treatment, control, len(both), gained, lost, p))
    table = pd.DataFrame(rows, columns=[by, "against", "pairs", "gained", "lost", "p"])
    return table.assign(p_holm=multipletests(table.p, method="holm")[1])
