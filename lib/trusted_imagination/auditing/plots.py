"""The audit's plot of corruption against the budget."""

import itertools

import pandas as pd

from trusted_imagination.report import figures

FLOOR = 1e-16  # a logarithmic axis cannot show a corruption of 0
CURVES = {  # the label, and the condition whose colour and marker it takes
    "adversarial": ("attack", "adversarial"),
    "random_sign": ("±ε noise", "universal"),
    "random": ("uniform noise", "random"),
}


def budgets(means: pd.DataFrame) -> bytes:
    """Mean corruption against the budget, under each condition."""
    figure = figures.new_figure(5.2, 2.7)
    axes = figure.subplots()
    spare = itertools.cycle(zip([figures.PALETTE[i] for i in (4, 1, 9, 5)], "v^X*", strict=True))
    for condition in dict.fromkeys([*CURVES, *means.condition]):
        rows = means[means.condition == condition].sort_values("epsilon")
        label, like = CURVES.get(condition, (f"attack: {condition}", None))
        colour, marker = (figures.COLOURS[like], figures.MARKERS[like]) if like else next(spare)
        axes.plot(rows.epsilon, rows.value.clip(FLOOR), color=colour, marker=marker, label=label)
    axes.set(xscale="log", yscale="log", ylabel="mean corruption")
    ticks = sorted(set(means.epsilon))
    axes.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
    axes.set_xticks([], minor=True)
    axes.set_xlabel("budget ε (pixels in [0, 1])")
    for text in figure.legend(loc="outside right upper").get_texts():
        text.set_parse_math(False)  # a condition's name is no TeX
    return figures.as_png(figure)
