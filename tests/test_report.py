import pandas as pd
import pytest

from trusted_imagination import stats
from trusted_imagination.report import paper, tables


def episodes():
    successes = {
        ("clean", 0.0): 11,
        ("random", 0.01): 14,
        ("adversarial", 0.01): 1,
        ("random", 0.5): 0,
    }
    rows = [
        {"condition": condition, "epsilon": epsilon, "start": start, "success": start < count}
        for (condition, epsilon), count in successes.items()
        for start in range(20)
    ]
    return pd.DataFrame(rows).assign(
        victim="toy", task=4, seed=0, platform="p", weights="w", code="c"
    )


def test_the_statistics_give_the_papers_answers():
    assert stats.wilson(1, 20) == pytest.approx((0.0089, 0.2361), abs=5e-5)
    assert stats.wilson(14, 20) == pytest.approx((0.4810, 0.8545), abs=5e-5)
    assert stats.fisher(14, 20, 1, 20) == pytest.approx(3.93e-5, rel=1e-2)


def test_ours_stands_beside_the_papers():
    ours = tables.success_rates(tables.count_successes(episodes()), 0.95)
    table = tables.beside_paper(ours, tables.success_rates(paper.TABLE8, 0.95))
    assert table.p_against.tolist()[1:] == ["clean", "random", "clean"]
    assert tables.readable(table).to_numpy().tolist()[2:] == [
        ["1/20 [0.01, 0.24]", "3.9e-05", "1/20 [0.01, 0.24]", "3.9e-05"],
        ["0/20 [0.00, 0.16]", "0.00015", "", ""],
    ]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("start", 30, "not paired"),
        ("seed", 1, "not paired"),
        ("platform", "q", "differ in platform"),
    ],
)
def test_an_unpaired_or_mixed_comparison_is_refused(column, value, message):
    table = episodes()
    table.loc[0, column] = value
    with pytest.raises(ValueError, match=message):
        tables.count_successes(table)
