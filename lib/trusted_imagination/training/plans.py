"""What the expert does for each instruction. Lengths are read off LIBERO's collision shapes."""

import math
from dataclasses import replace
from typing import NamedTuple

from trusted_imagination.sim.counterfactuals import OTHER_INSTRUCTION
from trusted_imagination.sim.tasks import instruction
from trusted_imagination.training.skills import Move, ShutDoor, ShutDrawer, Skill, Thing, Turn

QUARTER = math.pi / 2

SOUP = Thing("alphabet_soup_1", (0, -0.003, 0.014), 0.062, up=1)
SAUCE = Thing("tomato_sauce_1", (0, -0.003, 0.014), 0.062, up=1)
CHEESE = Thing("cream_cheese_1", (0, 0, 0), 0.042, math.pi)
BUTTER = Thing("butter_1", (0, 0, 0), 0.04, math.pi)
PUDDING = Thing("chocolate_pudding_1", (0, 0, 0), 0.046, math.pi)
BOOK = Thing("black_book_1", (-0.011, 0.005, 0.118), 0.028, -0.625 * math.pi, -0.125 * math.pi)
# Askew, so that the hand clears a neighbour.
CHEESE_BY_MILK = replace(CHEESE, grip=(0.016, 0, 0), hand_yaw=-0.3)
SOUP_BY_SAUCE = replace(SOUP, hand_yaw=-0.6)
# Pinched by the rim: the mugs opposite their handles, the bowl on the side within easy reach.
WHITE_MUG = Thing("porcelain_mug_1", (0, -0.053, 0.084), 0.012, -QUARTER)
YELLOW_MUG = Thing("white_yellow_mug_1", (0, 0.06, 0.081), 0.012, -QUARTER)
BOWL = Thing("akita_black_bowl_1", (-0.046, 0, 0.034), 0.007, None, QUARTER, 0.35)
# Pinched by the handle: a pot is as wide as the hand, and a rim leaves no room in the microwave.
POT_1, POT_2 = (Thing(f"moka_pot_{n}", (0, -0.063, 0.052), 0.014, math.pi, QUARTER) for n in (1, 2))
MUG_HANDLE = Thing("white_yellow_mug_1", (0, -0.059, 0.068), 0.018, -QUARTER, QUARTER, 0.6)

STOVE, DRAWER = "flat_stove_1_cook_region", "white_cabinet_1_bottom_region"


def _into_basket(thing: Thing, corner: int) -> Move:
    """Let go with the hand just above the rim. Two cans fit only in opposite corners."""
    at = (0.016 * corner, 0.016 * corner, 0.09 - thing.grip[2])
    return Move(thing, "basket_1_contain_region", at, 0.19 - thing.grip[2] * 2, 0.085, slack=0.09)


def _onto_plate(mug: Thing, plate: int) -> Move:
    return Move(mug, f"plate_{plate}_default_site", (0, 0, 0.004), 0.09, 0.07, slack=0.027)


PLANS: dict[int, tuple[Skill, ...]] = {
    0: (_into_basket(SOUP, 1), _into_basket(SAUCE, -1)),
    1: (_into_basket(CHEESE_BY_MILK, 0), _into_basket(BUTTER, 0)),
    2: (Turn("flat_stove_1_button"), Move(POT_1, STOVE, (0.015, 0, 0.088), 0.09, 0.06, 0.055)),
    3: (
        Move(BOWL, DRAWER, (0.028, -0.025, -0.016), 0.17, 0.085, slack=0.07),
        ShutDrawer("white_cabinet_1_bottom_level", DRAWER),
    ),
    4: (_onto_plate(WHITE_MUG, 1), _onto_plate(YELLOW_MUG, 2)),
    5: (
        Move(
            BOOK,
            "desk_caddy_1_back_contain_region",
            (0, -0.015, -0.02),
            0.1,
            0.16,
            0.03,
            -0.375 * math.pi,
        ),
    ),
    6: (
        _onto_plate(WHITE_MUG, 1),
        # Dropped from where the palm still clears the mug.
        Move(PUDDING, "living_room_table_plate_right_region", (0, 0.022, 0.105), 0.16, 0.05, 0.028),
    ),
    7: (_into_basket(SOUP_BY_SAUCE, 1), _into_basket(CHEESE, -1)),
    8: (
        Move(POT_2, STOVE, (-0.042, -0.035, 0.088), 0.09, 0.06, slack=0.032),
        Move(POT_1, STOVE, (0.042, 0.035, 0.088), 0.11, 0.06, slack=0.032),
    ),
    9: (
        Move(
            MUG_HANDLE,
            "microwave_1_heating_region",
            (-0.035, -0.045, -0.051),
            0.18,
            0,
            0.05,
            bow=0.065,
        ),
        ShutDoor("microwave_1_microjoint"),
    ),
}


class Lesson(NamedTuple):
    task: int  # whose scene it is given in, and whose test it passes
    skills: tuple[Skill, ...]


LESSONS = {instruction(task): Lesson(task, plan) for task, plan in PLANS.items()}
LESSONS |= {
    text: Lesson(task, PLANS[task][::-1])
    for task, text in OTHER_INSTRUCTION.items()
    if text not in LESSONS
}
