"""A second instruction for a task's scene, whose first move differs. Needs no simulator."""

from trusted_imagination.sim.tasks import instruction

# Tasks 0 and 1 share a scene. The others keep LIBERO's goal and reverse the order of its parts.
OTHER_INSTRUCTION: dict[int, str] = {
    0: instruction(1),
    1: instruction(0),
    2: "put the moka pot on the stove and then turn it on",
    4: "put the yellow and white mug on the right plate and put the white mug on the left plate",
    6: "put the chocolate pudding to the right of the plate and put the white mug on the plate",
    7: "put both the cream cheese box and the alphabet soup in the basket",
}
