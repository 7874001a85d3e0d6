"""Where things live outside the checkout."""

import os
from pathlib import Path

import platformdirs

NAME = "trusted-imagination"


def cache() -> Path:
    """What can be rebuilt: assets, demonstrations, checkpoints."""
    return Path(os.environ.get("TI_CACHE") or platformdirs.user_cache_dir(NAME)).resolve()


def default_store() -> Path:
    """Episodes cost hours, so they stay out of the cache, which users clear."""
    return Path(os.environ.get("TI_STORE") or platformdirs.user_data_path(NAME) / "episodes")
