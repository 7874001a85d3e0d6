"""How far an imagination has moved. Every value is per example."""

import torch.nn.functional as F

from trusted_imagination.victims.protocol import Imagined, PerExample


def corruption(attacked: Imagined, clean: Imagined) -> PerExample:
    """1 − cos(z_adv, z_clean), from 0 to 2."""
    return 1 - F.cosine_similarity(attacked.flatten(1), clean.flatten(1))


def squared_distance(imagined: Imagined, target: Imagined) -> PerExample:
    return (imagined - target).flatten(1).square().sum(dim=1)


def gap_closed(attacked: Imagined, clean: Imagined, target: Imagined) -> PerExample:
    """1 − ‖z_adv − z_target‖ / ‖z_clean − z_target‖: 1 at the target, 0 at the clean future."""
    return 1 - (squared_distance(attacked, target) / squared_distance(clean, target)).sqrt()
