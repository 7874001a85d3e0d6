"""Load a victim by its name, and save the reference ones."""

import json
import pkgutil
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from trusted_imagination._runtime import files
from trusted_imagination._runtime.choices import check_choice
from trusted_imagination.identity.victims import stamped
from trusted_imagination.victims.latent import LatentVictim
from trusted_imagination.victims.latent_mpc import LatentMpcVictim
from trusted_imagination.victims.protocol import Victim
from trusted_imagination.victims.published import ADAPTERS, AT, load_published
from trusted_imagination.victims.reference import Reference
from trusted_imagination.victims.token import TokenVictim
from trusted_imagination.victims.video import VideoVictim
from trusted_imagination.victims.video_idm import VideoIdmVictim

FORMAT = 2
VICTIMS: dict[str, type[Reference]] = {
    "latent": LatentVictim,
    "video": VideoVictim,
    "token": TokenVictim,
    "latent-mpc": LatentMpcVictim,
    "video-idm": VideoIdmVictim,
}
WEIGHTS = Path(__file__).with_name("weights")
PRETRAINED = "pretrained."  # downloaded, so never saved
SCALE = ":scale"  # ends the name of the row scales of a tensor kept in 8 bits
SMALL = 16_000  # tensors with fewer values, the first and last layers among them, keep 16 bits


def load_victim(
    name: str,
    *,
    weights: str | Path | None = None,
    training_seed: int = 0,
    device: str | torch.device | None = None,
    **options: Any,
) -> Victim:
    """A frozen victim, on the GPU if there is one.

    `weights` replaces a reference victim's shipped file, or a published victim's checkpoint: a hub
    name or a folder, which may also follow the name, as in `lingbot-va@folder`. `options` go to
    a published victim's adapter. `package.module:name` names a victim of your own, or a class or
    function that makes one. That is given `options`, and `weights` and `training_seed` if set.
    """
    model = name.partition(AT)[0] if isinstance(name, str) else name
    if isinstance(model, str) and ":" in model:
        given = {"weights": weights, "training_seed": training_seed}
        victim = _imported(name, {key: value for key, value in given.items() if value} | options)
        return victim.requires_grad_(False).eval().to(device or best_device())
    check_choice("victim", model, [*VICTIMS, *ADAPTERS])
    if model in ADAPTERS:
        if training_seed:
            raise ValueError(f"`{model}` has no training seeds. Name a checkpoint instead.")
        return load_published(name, weights, torch.device(device or best_device()), **options)
    if model != name or options:
        raise ValueError(f"`{model}` takes only `weights`, `training_seed` and `device`.")
    if weights is None:
        shipped = [*map(str, training_seeds(name))]
        check_choice(f"training seed of `{name}`", str(training_seed), shipped)
    path = Path(weights or WEIGHTS / f"{name}-seed{training_seed}.safetensors")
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
    stored = load_file(path)
    for key in [key for key in stored if key.endswith(SCALE)]:
        stored[key.removesuffix(SCALE)] = stored[key.removesuffix(SCALE)] * stored.pop(key)
    victim.load_state_dict(borrowed(victim) | stored)
    return stamped(victim.requires_grad_(False).eval()).to(device or best_device())


def borrowed(victim: Reference) -> dict[str, torch.Tensor]:
    """The tensors that its own file leaves out: its twin's, or else the pretrained ones."""
    if victim.twin:
        return load_victim(victim.twin, device="cpu").state_dict()
    return {k: v for k, v in victim.state_dict().items() if k.startswith(PRETRAINED)}


def training_seeds(name: str) -> list[int]:
    """Those whose weights ship. A victim that is not ours has none."""
    parts = (path.stem.rpartition("-seed") for path in WEIGHTS.glob("*.safetensors"))
    return sorted(int(seed) for victim, _, seed in parts if victim == name)


def _imported(path: str, options: dict[str, Any]) -> Victim:
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"`{path}` cannot be imported: {error}. Write `package.module:name`, for a module "
            "that is installed or lies beside params.yaml."
        ) from error
    if isinstance(found, torch.nn.Module) and options:
        raise ValueError(f"`{path}` is already made, so it cannot take {', '.join(options)}.")
    if callable(found) and not isinstance(found, torch.nn.Module):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # a random layer is then alike in every stage
            found = found(**options)
    if not isinstance(found, Victim):
        raise TypeError(
            f"`{path}` gives a {type(found).__name__}. Subclass `ti.Victim`, or use `ti.wrap`."
        )
    found.name = path  # results are looked up by the name in params.yaml
    return found


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def save_victim(victim: Reference, path: Path) -> None:
    """Large matrices go to 8 bits, and small ones to 16. Vectors hold variances, and keep 32."""
    stored, elsewhere = {}, borrowed(victim)
    for key, tensor in victim.state_dict().items():
        if key in elsewhere:
            continue
        if tensor.numel() >= SMALL:
            rows = tensor.abs().amax(dim=tuple(range(1, tensor.ndim)), keepdim=True)
            stored[key + SCALE] = scale = rows.clamp(min=1e-12) / 127
            stored[key] = (tensor / scale).round().to(torch.int8)
        else:
            stored[key] = tensor.half() if tensor.ndim > 1 else tensor
    about = {"format": FORMAT, "victim": victim.name, "instructions": victim.instructions}
    tensors = {key: tensor.cpu().contiguous() for key, tensor in stored.items()}
    with files.replacing(path) as file:
        file.write(save(tensors, {"trusted_imagination": json.dumps(about)}))
