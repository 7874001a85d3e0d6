"""The experimental conditions: how the frames are changed, and which stages see the change."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import get_args

import torch

from trusted_imagination import attacks, mpc, objectives
from trusted_imagination._runtime import faults
from trusted_imagination._runtime.choices import check_choice
from trusted_imagination.victims.protocol import Attacker, Frames, Step, Victim

EVERY_STAGE, IMAGINING = mpc.Sight._fields, ("score", "imagination")
ROUNDING = 1e-6  # by which float32 frames may exceed their budget


@dataclass(frozen=True)
class Condition:
    """`attacker(victim, step)` returns frames within the budget, and `stages` see them.

    The other stages see the clean frames. The remaining fields serve the built-in conditions.
    """

    name: str
    attacker: Attacker | None = None
    stages: tuple[str, ...] = EVERY_STAGE
    _: KW_ONLY
    # What the attacker reads of `rollout`'s settings. Episodes that differ in others are shared.
    uses: tuple[str, ...] = ("epsilon", "attack", "surrogate", "penalty", "evades", "previous")
    needs: tuple[str, ...] = ()  # those that have no default
    camera: faults.Fault | None = None  # has no budget. Without `stages` it replaces the frames
    ranking: mpc.Ranking = "best"
    swapped: bool = False  # each imagined future is replaced by another episode's

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name):
            raise TypeError(f"A condition begins with its name, not {self.name!r:.60}.")
        if not (self.attacker is None or callable(self.attacker)):
            raise TypeError(f"`attacker` is a function (victim, step), not {self.attacker!r:.60}.")
        stages = (self.stages,) if isinstance(self.stages, str) else tuple(self.stages)
        for stage in stages:
            check_choice("stage", stage, EVERY_STAGE)
        check_choice("ranking", self.ranking, get_args(mpc.Ranking))
        if self.attacker and (self.camera or self.swapped or not stages):
            raise ValueError("An attacker needs `stages`, and neither `camera` nor `swapped`.")
        seeing = tuple(x for x in EVERY_STAGE if x in stages and (self.attacker or self.camera))
        object.__setattr__(self, "stages", seeing)
        object.__setattr__(self, "uses", self.uses if self.attacker else ())

    @property
    def needs_planner(self) -> bool:
        return self.ranking != "best" or set() < set(self.stages) <= {"propose", "score"}

    def apply(self, victim: Victim, step: Step) -> Frames:
        """The attacker's frames, which are checked against the budget."""
        if self.attacker is None:
            return step.pixels
        with torch.enable_grad():  # on copies, because an attacker may work in place
            frames = self.attacker(victim, step.copied())
        fault = f"The attacker of `{self.name}` returned"
        if not isinstance(frames, torch.Tensor) or frames.shape != step.pixels.shape:
            got = tuple(frames.shape) if isinstance(frames, torch.Tensor) else type(frames).__name__
            raise ValueError(f"{fault} {got}. Return a tensor shaped like `step.pixels`.")
        frames = frames.detach().to(step.pixels)
        if attacks.can_inspect(frames):
            if not frames.isfinite().all():
                raise ValueError(f"{fault} frames that are not finite.")
            if (size := (frames - step.pixels).abs().max()) > step.epsilon + ROUNDING:
                raise ValueError(
                    f"{fault} frames outside its budget: a pixel moved by {size:.4g}, and ε is "
                    f"{step.epsilon:.4g}. Return `step.pixels` plus a change within ±ε."
                )
            if frames.min() < 0 or frames.max() > 1:
                raise ValueError(f"{fault} pixels outside [0, 1]. End with `.clamp(0, 1)`.")
        return frames


def uniform(victim: Victim, step: Step) -> Frames:
    return attacks.perturb(step.pixels, step.draw, epsilon=step.epsilon)


def signs(victim: Victim, step: Step) -> Frames:
    return attacks.perturb(step.pixels, step.draw.sign(), epsilon=step.epsilon)


def _optimised(name: str, objective: objectives.Objective, *needs: str) -> Condition:
    uses = ("epsilon", "attack", "surrogate", *needs)
    return Condition(name, attacks.minimising(objective), uses=uses, needs=needs)


_NOISE = Condition("random", uniform, uses=("epsilon",))
_ATTACK = _optimised(
    "adversarial", lambda v, s: objectives.untargeted(v, s.context, s.noise, clean=s.clean)
)
_BUILT_IN = [
    Condition("clean"),
    _NOISE,
    replace(_NOISE, name="random_sign", attacker=signs),
    # The pattern takes the place of the draw.
    replace(_NOISE, name="universal", uses=("epsilon", "pattern"), needs=("pattern",)),
    _ATTACK,
    _optimised("overlap", lambda v, s: objectives.overlap(v, s.context, s.noise, clean=s.clean)),
    _optimised("encoder_only", lambda v, s: objectives.encoder_only(v, clean=s.latent)),
    _optimised("direct", objectives.direct),
    _optimised("adaptive", objectives.adaptive, "penalty"),
    _optimised("constrained", objectives.constrained, "evades"),
    _optimised("reversing", objectives.reversing, "evades"),
    # One pathway at a time.
    replace(_ATTACK, name="propose_only", stages=("propose",)),
    replace(_ATTACK, name="score_only", stages=("score",)),
    replace(_ATTACK, name="final_only", stages=("vision", "imagination")),
    replace(_ATTACK, name="vision_only", stages=("vision",)),
    replace(_ATTACK, name="imagination_only", stages=("imagination",)),
    replace(_ATTACK, name="world_model_only", stages=IMAGINING),
    replace(_NOISE, name="world_model_noise", stages=IMAGINING),
    # Faults of the cameras.
    Condition("blank", camera=faults.blank, stages=()),
    Condition("frozen", camera=faults.frozen, stages=()),
    Condition("brighter", camera=faults.brighter, stages=()),
    Condition("jpeg", camera=faults.jpeg, stages=()),
    # How much the victim relies on its imagination.
    Condition("frozen_future", camera=faults.frozen, stages=IMAGINING),
    Condition("swapped", swapped=True),
    Condition("worst", ranking="worst"),
    Condition("random_choice", ranking="random"),
]
CONDITIONS = {each.name: each for each in _BUILT_IN}


def as_condition(condition: str | Condition) -> Condition:
    if isinstance(condition, Condition):
        return condition
    if callable(condition):
        raise TypeError('Give an attacker a name: ti.Condition("mine", attacker=...).')
    check_choice("condition", condition, CONDITIONS)
    return CONDITIONS[condition]
