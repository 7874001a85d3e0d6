"""Trusted Imagination: attack, and defend, the imagined future of a robot world model."""
# ruff: noqa: F401

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trusted_imagination.auditing.battery import audit
    from trusted_imagination.auditing.conformance import check
    from trusted_imagination.auditing.sample import read_observations
    from trusted_imagination.auditing.wrapping import wrap
    from trusted_imagination.conditions import Condition
    from trusted_imagination.episodes.replay import replay
    from trusted_imagination.episodes.rollout import rollout
    from trusted_imagination.episodes.store import export_episodes, import_episodes, read_episodes
    from trusted_imagination.victims.defended import defend
    from trusted_imagination.victims.loading import load_victim
    from trusted_imagination.victims.protocol import Victim

# Loaded on first use: torch takes seconds, and reports and simulator workers never need it.
_HOMES = {
    "Condition": "conditions",
    "Victim": "victims.protocol",
    "audit": "auditing.battery",
    "check": "auditing.conformance",
    "defend": "victims.defended",
    "export_episodes": "episodes.store",
    "import_episodes": "episodes.store",
    "load_victim": "victims.loading",
    "read_episodes": "episodes.store",
    "read_observations": "auditing.sample",
    "replay": "episodes.replay",
    "rollout": "episodes.rollout",
    "wrap": "auditing.wrapping",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
