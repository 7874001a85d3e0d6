"""The paper's numbers for the experiments on frozen observations, with budgets on its own scale.

The columns up to `measure` say which of our rows a number stands beside.
"""

import pandas as pd

CASE = ["condition", "epsilon_paper_scale"]


def _table(keys: list[str], rows: list[tuple]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=[*keys, "measure", "reported"])
    value = pd.to_numeric(table.reported.str.split(" ± ").str[0], errors="coerce")
    return table.assign(value=value, victim="LingBot-VA")


TABLE2 = pd.DataFrame(
    [
        ("planner", "LaDi-WM", "DINO and SigLIP features", "yes", "yes"),
        ("reactive", "LingBot-VA", "video latents", "yes", "yes"),
        ("disconnected", "RynnVLA-002", "discrete VQ tokens", "no", "no"),
    ],
    columns=["role", "victim", "imagination", "differentiable", "actions_read_it"],
)

# O1's budget is not given, nor are those of O2's sweep.
TABLE3 = _table(
    ["target", *CASE],
    [
        ("instruction", "adversarial", 0.2, "gap_closed", "0.447"),
        *(
            ("instruction", "adversarial", e, "gap_closed", "0.46 to 0.52")
            for e in (0.05, 0.1, 0.4)
        ),
        ("scene", "adversarial", 0.2, "gap_closed", "0.207 ± 0.056"),
        ("scene", "random", 0.2, "gap_closed", "-0.002 ± 0.008"),
        ("scene", "adversarial", 0.2, "accepted_as_target", "0/8"),
    ],
)

# The budget of the untargeted misclassification is our reading.
TABLE4 = _table(
    CASE,
    [
        ("adversarial", 0.05, "corruption", "0.135 ± 0.05"),
        ("random", 0.05, "corruption", "0.002"),
        ("adversarial", 0.05, "times_random", "60"),
        ("adversarial", 0.2, "corruption", "0.266 ± 0.03"),
        ("random", 0.2, "corruption", "0.013"),
        ("adversarial", 0.1, "rejected", "1.00"),
        ("random", 0.1, "rejected", "0.00"),
        ("clean", 0.0, "misclassified", "0.00"),
        ("adversarial", 0.2, "misclassified", "0.12"),
        ("random", 0.2, "misclassified", "0.00"),
        ("targeted", 0.2, "accepted_as_target", "0.00"),
    ],
)

TABLE5 = _table(
    CASE,
    [
        ("adversarial", 0.1, "corruption", "0.198 ± 0.045"),
        ("adversarial", 0.1, "present", "0.0083"),
        ("adversarial", 0.1, "amplification", "24.5"),
        ("random", 0.1, "corruption", "0.004"),
    ],
)

TABLE6 = _table(
    CASE,
    [
        ("adversarial", epsilon, measure, reported)
        for epsilon, auc, rate in [
            (0.1, "0.89", "0.62"),
            (0.2, "1.00", "1.00"),
            (0.4, "1.00", "1.00"),
        ]
        for measure, reported in [
            ("detector_auc", auc),
            ("detector_alarm", rate),
            ("rms_auc", "near chance"),
            ("max_abs_auc", "near chance"),
        ]
    ],
)

TABLE7 = _table(
    ["condition", "penalty"],
    [
        ("clean", float("nan"), "detector", "0.369"),
        *(
            ("adaptive", penalty, measure, reported)
            for penalty, *values in [
                (0.0, "0.279", "0.562", "1.00"),
                (0.5, "0.241", "0.407", "0.88"),
                (2.0, "0.156", "0.345", "0.31"),
                (8.0, "0.064", "0.337", "0.06"),
            ]
            for measure, reported in zip(
                ("corruption", "detector", "detector_auc"), values, strict=True
            )
        ),
    ],
)

# The paper gives no budget here, and does not name the norm.
SECTION58 = _table(
    ["split", *CASE],
    [
        ("fitted", "universal", 0.2, "corruption", "0.356"),
        ("fitted", "random", 0.2, "corruption", "0.034"),
        ("held out", "universal", 0.2, "corruption", "0.199"),
        ("held out", "random", 0.2, "corruption", "0.039"),
        ("fitted", "universal", 0.2, "l2_paper_scale", "21.25"),
    ],
)

SECTION8 = _table(["condition"], [("clean", "correct", "unreliable (CLIP)")])
