"""Find a published checkpoint, and refuse one that is missing, mismatched or too large."""

import pickle
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import psutil
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

MARKER = "RANDOM_WEIGHTS"  # a file of this name marks a folder as a test's
SHOWN = 3  # faults of each kind that an error names


def fetch(checkpoint: str | Path, needs: Sequence[str], also: Sequence[str] = ()) -> Path:
    """The folder of a checkpoint, in which every pattern of `needs` matches a file.

    A name that is no folder is looked up on the Hugging Face hub. Only the files that match
    `needs` or `also` are downloaded.
    """
    folder = Path(checkpoint).expanduser()
    if not folder.is_dir():
        try:
            folder = Path(
                huggingface_hub.snapshot_download(str(checkpoint), allow_patterns=[*needs, *also])
            )
        except Exception as error:  # the hub's errors have no common class
            raise FileNotFoundError(
                f"The checkpoint {checkpoint} is not a folder, and the Hugging Face hub did not "
                f"supply it ({type(error).__name__}). Check the name, or download it and give "
                "its folder."
            ) from error
    if missing := [pattern for pattern in needs if not any(folder.glob(pattern))]:
        raise FileNotFoundError(f"The checkpoint {checkpoint} lacks {', '.join(missing)}.")
    return folder


def read_tensors(paths: Iterable[Path]) -> dict[str, Tensor]:
    """The tensors of these safetensors files, mapped from the disk."""
    tensors: dict[str, Tensor] = {}
    for path in sorted(paths):
        try:
            tensors |= load_file(path)
        except SafetensorError as error:
            raise ValueError(f"{path} is damaged or cut short. Download it again.") from error
    return tensors


def read_torch(path: Path) -> dict[str, Any]:
    """A file from `torch.save`, if it holds nothing that could run code."""
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
        raise ValueError(
            f"{path} is damaged, or holds objects besides tensors, which are never unpickled."
        ) from error
    if not isinstance(stored, dict):
        raise ValueError(f"{path} does not hold named tensors.")
    return stored


def load_strictly(module: nn.Module, tensors: Mapping[str, Tensor], source: str | Path) -> None:
    """Make `tensors` the module's own, in its dtypes. It may have been built on the meta device."""
    own = module.state_dict()
    check_keys(
        source,
        missing=own.keys() - tensors.keys(),
        unexpected=tensors.keys() - own.keys(),
        misshapen=[key for key in own if key in tensors and own[key].shape != tensors[key].shape],
    )
    module.load_state_dict({key: tensors[key].to(own[key].dtype) for key in own}, assign=True)


def check_keys(source: str | Path, **faults: Collection[str]) -> None:
    """Raise if any kind of fault, such as `missing`, lists a tensor."""
    found = [
        f"{len(keys)} {kind} ({', '.join(sorted(keys)[:SHOWN])}{', …' * (len(keys) > SHOWN)})"
        for kind, keys in faults.items()
        if keys
    ]
    if found:
        raise ValueError(f"The tensors in {source} do not match the model: {'; '.join(found)}.")


def check_room(modules: Iterable[nn.Module], device: torch.device, source: str | Path) -> None:
    """Raise unless the weights fit in the free memory. They may still be on the meta device."""
    needed = sum(tensor.nbytes for module in modules for tensor in module.parameters())
    if needed > (free := free_memory(device)):
        raise MemoryError(
            f"The weights in {source} take {needed / 1e9:.3g} GB, and {device} has "
            f"{free / 1e9:.3g} GB free. Free some memory, or choose a larger `device`."
        )


def free_memory(device: torch.device) -> int:
    if device.type != "cuda":
        return psutil.virtual_memory().available
    if not torch.cuda.is_available():
        raise ValueError(f'There is no {device} here. Give device="cpu".')
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def is_random(checkpoint: str | Path, victim: nn.Module) -> bool:
    """Whether the folder is marked so, or no normalising layer has left its initial gain of 1."""
    gains = [
        tensor
        for name, tensor in victim.named_parameters()
        if "norm" in name.lower() and name.endswith("weight")
    ]
    untrained = bool(gains) and all((gain == 1).all() for gain in gains)
    return untrained or (Path(checkpoint).expanduser() / MARKER).exists()
