"""Adapters for the paper's own models. Each is imported only when it is asked for."""

import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

import torch

from trusted_imagination._runtime.choices import check_choice
from trusted_imagination.victims.protocol import Victim
from trusted_imagination.victims.published.checkpoints import is_random

# The module whose `load(checkpoint, *, device, **options)` builds each. Extras have these names.
ADAPTERS = {"lingbot-va": "lingbot", "ladi-wm": "ladi", "rynnvla": "rynn"}
AT = "@"  # `lingbot-va@checkpoint` names both in one string, as params.yaml must
RANDOM = " (random weights)"


def load_published(
    name: str, weights: str | Path | None, device: torch.device, **options: Any
) -> Victim:
    """The victim keeps `name` whole, so that every row says which checkpoint it came from."""
    model, at, named = name.partition(AT)
    if at and (weights is not None or not named):
        raise ValueError(f"Name one checkpoint, either after `{model}{AT}` or as `weights`.")
    try:
        adapter = importlib.import_module(f"{__name__}.{ADAPTERS[model]}")
        _, *known = inspect.signature(adapter.load).parameters
        for option in options:
            check_choice(f"option of `{model}`", option, known)
        checkpoint = named or weights or adapter.CHECKPOINT
        if checkpoint is None:
            raise ValueError(f"`{model}` has no default checkpoint. Write `{model}{AT}folder`.")
        with torch.random.fork_rng(devices=[]):
            victim = adapter.load(checkpoint, device=device, **options)
    except ModuleNotFoundError as error:
        newer = " under Python 3.12" * (model == "lingbot-va" and sys.version_info < (3, 12))
        raise ModuleNotFoundError(
            f"`{model}` needs `{error.name}`. Install its extra{newer}: "
            f'pip install "trusted-imagination[{model}]". See docs/published-victims.md.',
            name=error.name,
        ) from error
    except torch.OutOfMemoryError as error:
        raise MemoryError(f"`{model}` does not fit on {device}. Choose a larger one.") from error

    victim.name = name
    if is_random(checkpoint, victim):
        # params.yaml can give nothing but a name, so this keeps them out of the paper's tables.
        if weights is None:
            raise ValueError(
                f"{checkpoint} holds random weights, which say nothing about `{model}`. To test "
                f'code with them, call load_victim("{model}", weights="{checkpoint}").'
            )
        victim.name += RANDOM
    return victim.requires_grad_(False).eval()
