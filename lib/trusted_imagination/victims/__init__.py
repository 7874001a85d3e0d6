"""The victim protocol, the reference victims, and their weights."""

import importlib
import warnings

# Hugging Face's client imports this, which in Jupyter warns that it will draw text bars.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")
    importlib.import_module("tqdm.auto")
