"""With this folder on its path, a worker starts with a scene that takes no time to build."""

import sys
import types

import numpy as np

from trusted_imagination.sim.tasks import PROPRIO, View


class Scene:
    """What it shows follows from its start and from every action since."""

    joints = np.zeros(9)

    def __init__(self, task, size):
        self.size = size

    def reset(self, start, seed):
        self.past = [start, seed]

    def step(self, action):
        self.past += [round(100 * x) + 100 for x in action]
        return False

    def look(self):
        random = np.random.default_rng(self.past)
        pixels = random.integers(256, size=(2, 4, 4, 3), dtype=np.uint8)
        return View(pixels.repeat(self.size // 4, 1).repeat(self.size // 4, 2), np.zeros(PROPRIO))


sys.modules["trusted_imagination.sim.scene"] = types.SimpleNamespace(open_scene=Scene)
sys.modules["trusted_imagination.sim.renderer"] = types.SimpleNamespace(describe=lambda: "stand-in")
