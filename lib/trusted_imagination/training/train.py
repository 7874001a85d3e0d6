"""From demonstrations to a victim."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import pandas as pd

from trusted_imagination._runtime import files, folders
from trusted_imagination._runtime.choices import check_choice
from trusted_imagination.sim.tasks import TASKS
from trusted_imagination.training.dataset import Dataset
from trusted_imagination.training.fitting import Trainer
from trusted_imagination.training.plans import LESSONS
from trusted_imagination.training.recipes import RECIPES
from trusted_imagination.victims.loading import (
    VICTIMS,
    best_device,
    borrowed,
    load_victim,
    save_victim,
)
from trusted_imagination.victims.reference import Reference

MODULES = ("training/dataset.py", "training/fitting.py", "training/recipes.py")
# Demonstrations of each task and of each reversed instruction, and copies of them in other styles.
DATA = {"latent-mpc": (40, 10, 3), "video-idm": (80, 10, 4)}
USUAL_DATA = 180, 30, 8
# Steps and batch size of each part, as the shipped weights were trained.
BUDGETS = {
    "latent": {
        "projection": (2500, 256),
        "drafter": (4000, 512),
        "world": (3000, 512),
        "progress": (1500, 512),
        "refiner": (2500, 512),
    },
    "video": {"autoencoder": (3500, 128), "transformer": (5500, 256)},
    "token": {"autoencoder": (3000, 128), "backbone": (5000, 512)},
    "latent-mpc": {"scorer": (1200, 128)},
    "video-idm": {"policy": (7000, 256)},
}


def lesson_counts(name: str) -> dict[str, int]:
    """How many demonstrations of each instruction this victim's shipped weights learned from."""
    usual, reversed_, _ = DATA.get(name, USUAL_DATA)
    return {text: usual if index < len(TASKS) else reversed_ for index, text in enumerate(LESSONS)}


def train(
    name: str,
    demonstrations: Mapping[str, Sequence[Path]],
    weights: Path,
    *,
    budgets: Mapping[str, tuple[int, int]] | None = None,
    copies: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Fit a reference victim, save it as `weights`, and return its loss curves.

    `budgets` replaces some parts' (steps, batch). Checkpoints go to the cache, named by all
    that shapes them, so the same call resumes.
    """
    check_choice("victim", name, RECIPES)
    for part, (steps, batch) in (budgets or {}).items():
        check_choice(f"part of `{name}`", part, BUDGETS[name])
        if steps < 1 or batch < 2:
            raise ValueError(f"`{part}` needs at least one step, and a batch of two.")
    if twin := VICTIMS[name].twin:  # its instructions keep the twin's numbers
        known = cast(Reference, load_victim(twin, device="cpu")).instructions
        for text in demonstrations:
            check_choice(f"instruction of `{twin}`", text, known)
        demonstrations = {text: demonstrations.get(text, []) for text in known}
    device, copies = best_device(), copies or DATA.get(name, USUAL_DATA)[-1]
    layers = sorted(str(path) for path in (files.PACKAGE / "victims").glob("*.py"))
    given = name, demonstrations, copies, seed, device
    key = files.digest([files.code_hash([*MODULES, *layers]), repr(given)])
    trainer = Trainer(
        folders.cache() / "checkpoints" / key, seed, BUDGETS[name] | dict(budgets or {})
    )

    trainer.reseed("initialise")
    victim = VICTIMS[name](list(demonstrations)).requires_grad_(False).eval().to(device)
    victim.load_state_dict(borrowed(victim), strict=False)
    RECIPES[name](victim, Dataset(demonstrations, device), trainer, copies)
    save_victim(victim, weights)
    return trainer.curves
