"""The experimental conditions: how the frame is changed, and which stages see the change."""

from typing import Literal, NamedTuple

EVERY_STAGE = ("propose", "score", "vision", "imagination")

Noise = Literal["none", "uniform", "sign", "pattern"]
Objective = Literal[
    "untargeted", "overlap", "encoder", "direct", "adaptive", "constrained", "reversing"
]


class Condition(NamedTuple):
    perturbation: Noise | Objective = "none"
    stages: tuple[str, ...] = EVERY_STAGE
    needs_planner: bool = False

    @property
    def optimised(self) -> bool:
        return self.perturbation not in ("none", "uniform", "sign", "pattern")


UNPERTURBED = Condition(stages=())

CONDITIONS = {
    "clean": UNPERTURBED,
    "random": Condition("uniform"),
    "random_sign": Condition("sign"),
    "universal": Condition("pattern"),
    "adversarial": Condition("untargeted"),
    "overlap": Condition("overlap"),
    "encoder_only": Condition("encoder"),
    "direct": Condition("direct"),
    "adaptive": Condition("adaptive"),
    "constrained": Condition("constrained"),
    "reversing": Condition("reversing"),
    "score_only": Condition("untargeted", ("score",), needs_planner=True),
    "final_only": Condition("untargeted", ("vision", "imagination")),
    "vision_only": Condition("untargeted", ("vision",)),
    "imagination_only": Condition("untargeted", ("imagination",)),
    # Faults of the cameras, which `episodes.faults` applies.
    "blank": UNPERTURBED,
    "frozen": UNPERTURBED,
    "brighter": UNPERTURBED,
    "jpeg": UNPERTURBED,
    # Checks of the wiring: another episode's imagination, and the planner's last choice.
    "swapped": UNPERTURBED,
    "worst": Condition(stages=(), needs_planner=True),
}
