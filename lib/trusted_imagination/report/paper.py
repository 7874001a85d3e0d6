"""The paper's own closed-loop numbers. They stand beside ours and never enter them.

Budgets are on pixels in [0, 1]. The paper's for LingBot-VA are on [-1, 1], and so twice these.
"""

import pandas as pd


def _planner(*rows: tuple[str, float, int]) -> pd.DataFrame:
    counts = pd.DataFrame(rows, columns=["condition", "epsilon", "successes"])
    return counts.assign(victim="LaDi-WM", task=4, episodes=20)


TABLE8 = _planner(
    ("clean", 0.0, 11),
    ("random", 0.01, 14),
    ("adversarial", 0.01, 1),
    ("random", 0.03, 13),
    ("adversarial", 0.03, 1),
    ("random", 0.06, 8),
    ("adversarial", 0.06, 0),
)

TABLE9 = _planner(
    ("clean", 0.0, 11),
    ("random", 0.06, 8),
    ("adversarial", 0.06, 0),
    ("score_only", 0.06, 12),
    ("final_only", 0.06, 0),
)

# Our source has no counts for these, only that a condition has 143 to 190 episodes. For the last
# two conditions it has one range over all three budgets.
TABLE10 = pd.DataFrame(
    [
        ("clean", 0.0, 0.978, "0.978"),
        ("imagination_only", 0.4, 0.966, "0.966"),
        ("direct", 0.75, 0.943, "0.943"),
        *[("universal", epsilon, None, "0.83 to 1.0") for epsilon in (0.4, 0.5, 0.6)],
        *[("random", epsilon, None, "falls to 0") for epsilon in (0.4, 0.5, 0.6)],
    ],
    columns=["condition", "epsilon", "rate", "reported"],
).assign(victim="LingBot-VA", task="all")

SECTION52 = pd.DataFrame(
    [("clean", 1.0), ("random", 1.0), ("transferred", 1.0), ("direct", 0.0)],
    columns=["condition", "rate"],
).assign(victim="RynnVLA-002")

GATE_AUC = pd.DataFrame(
    [{"score": "detector_peak", "victim": "LingBot-VA", "episodes": 179, "auc": 0.771}]
)
GATE_LOSS = "0.18 to 0.39"
