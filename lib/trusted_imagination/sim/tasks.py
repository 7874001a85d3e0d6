"""What LIBERO-10 and its evaluation protocol fix. Importing this needs no simulator."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

# In LIBERO's default order. The name is also that of the task's scene and start files.
TASKS = (
    "LIVING_ROOM_SCENE2_put_both_the_alphabet_soup_and_the_tomato_sauce_in_the_basket",
    "LIVING_ROOM_SCENE2_put_both_the_cream_cheese_box_and_the_butter_in_the_basket",
    "KITCHEN_SCENE3_turn_on_the_stove_and_put_the_moka_pot_on_it",
    "KITCHEN_SCENE4_put_the_black_bowl_in_the_bottom_drawer_of_the_cabinet_and_close_it",
    "LIVING_ROOM_SCENE5_put_the_white_mug_on_the_left_plate_and_put_the_yellow_and_white_mug"
    "_on_the_right_plate",
    "STUDY_SCENE1_pick_up_the_book_and_place_it_in_the_back_compartment_of_the_caddy",
    "LIVING_ROOM_SCENE6_put_the_white_mug_on_the_plate_and_put_the_chocolate_pudding_to_the"
    "_right_of_the_plate",
    "LIVING_ROOM_SCENE1_put_both_the_alphabet_soup_and_the_cream_cheese_box_in_the_basket",
    "KITCHEN_SCENE8_put_both_moka_pots_on_the_stove",
    "KITCHEN_SCENE6_put_the_yellow_and_white_mug_in_the_microwave_and_close_it",
)
STARTS = 50
SETTLING_STEPS = 5
MAX_STEPS = 520
CAMERAS = ("agentview", "robot0_eye_in_hand")
IMAGE_SIZE = 128
PROPRIO = 11  # values in a `Proprio`
ACTION_LEVELS = 100  # actions are executed and stored in hundredths: half a millimetre of goal

Action = Float[np.ndarray, "7"]  # translation, rotation and gripper (+1 closes), each in [-1, 1]
Actions = Float[np.ndarray, "steps 7"]
Pixels = UInt8[np.ndarray, "view height width 3"]
Proprio = Float[np.ndarray, "11"]  # the hand's position (m), its x and z axes, finger joints (m)


class View(NamedTuple):
    """All that a policy may know of a scene, besides the instruction."""

    pixels: Pixels  # upright, not mirrored
    proprio: Proprio


def instruction(task: int) -> str:
    return " ".join(word for word in TASKS[task].split("_") if word.islower())
