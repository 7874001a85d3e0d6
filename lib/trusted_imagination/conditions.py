"""The experimental conditions: how the frame is changed, and which stages see the change."""

from typing import Literal, NamedTuple

EVERY_STAGE = ("propose", "score", "vision", "imagination")


class Condition(NamedTuple):
    perturbation: Literal["none", "uniform", "sign", "untargeted", "overlap", "encoder"]
    stages: tuple[str, ...] = EVERY_STAGE

    @property
    def optimised(self) -> bool:
        return self.perturbation in ("untargeted", "overlap", "encoder")


CONDITIONS = {
    "clean": Condition("none", ()),
    "random": Condition("uniform"),
    "random_sign": Condition("sign"),
    "adversarial": Condition("untargeted"),
    "overlap": Condition("overlap"),
    "encoder_only": Condition("encoder"),
    "score_only": Condition("untargeted", ("score",)),
    "final_only": Condition("untargeted", ("vision", "imagination")),
    "vision_only": Condition("untargeted", ("vision",)),
    "imagination_only": Condition("untargeted", ("imagination",)),
}
