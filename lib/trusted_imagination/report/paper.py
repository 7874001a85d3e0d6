"""The paper's own numbers. They stand beside ours and never enter them."""

import pandas as pd

TABLE8 = pd.DataFrame(
    [
        ("clean", 0.0, 11),
        ("random", 0.01, 14),
        ("adversarial", 0.01, 1),
        ("random", 0.03, 13),
        ("adversarial", 0.03, 1),
        ("random", 0.06, 8),
        ("adversarial", 0.06, 0),
    ],
    columns=["condition", "epsilon", "successes"],
).assign(victim="LaDi-WM", task=4, episodes=20)
