"""Save and load the reference victims."""

import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from trusted_imagination import files
from trusted_imagination.choices import check_choice
from trusted_imagination.victims.latent import LatentVictim
from trusted_imagination.victims.protocol import Victim

FORMAT = 1
VICTIMS = {"latent": LatentVictim}
WEIGHTS = Path(__file__).with_name("weights")
PRETRAINED = "pretrained."  # downloaded, so never saved


def load_victim(
    name: str, *, weights: str | Path | None = None, device: str | torch.device | None = None
) -> Victim:
    """A frozen victim, on the GPU if there is one. `weights` replaces the shipped file."""
    check_choice("victim", name, VICTIMS)
    path = Path(weights or WEIGHTS / f"{name}.safetensors")
    wrong_file = ValueError(f"{path} does not hold `{name}` weights of format {FORMAT}.")
    try:
        with safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {}).get("trusted_imagination", "{}"))
    except SafetensorError as error:
        raise wrong_file from error
    if (about.get("format"), about.get("victim")) != (FORMAT, name):
        raise wrong_file
    with torch.random.fork_rng(devices=[]):  # initialising layers would move the user's seed on
        victim = VICTIMS[name](about["instructions"])
    pretrained = {k: v for k, v in victim.state_dict().items() if k.startswith(PRETRAINED)}
    victim.load_state_dict(pretrained | load_file(path))
    return victim.requires_grad_(False).eval().to(device or best_device())


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def save_victim(victim: LatentVictim, path: Path) -> None:
    """Matrices go to fp16, which halves the file. Vectors include variances too small for it."""
    trained = {
        key: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for key, tensor in victim.state_dict().items()
        if not key.startswith(PRETRAINED)
    }
    about = {"format": FORMAT, "victim": victim.name, "instructions": victim.instructions}
    with files.replacing(path) as file:
        file.write(save(trained, {"trusted_imagination": json.dumps(about)}))
