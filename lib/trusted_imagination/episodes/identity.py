"""Name the weights, the code and the platform that an episode depends on."""

import datetime
import inspect
import platform
import re
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import cloudpickle
import torch

from trusted_imagination._runtime import files, workers
from trusted_imagination.episodes.records import Platform
from trusted_imagination.observations import device_name
from trusted_imagination.sim import assets, renderer
from trusted_imagination.victims.protocol import Streaming, Victim

# What shapes an episode, besides the victim's own classes. dvc.yaml lists the same files.
MODULES = (
    "defences.py",
    "attacks.py",
    "conditions.py",
    "detector.py",
    "episodes/agent.py",
    "episodes/decision.py",
    "episodes/faults.py",
    "_runtime/graphs.py",
    "episodes/play.py",
    "metrics.py",
    "mpc.py",
    "objectives.py",
    "observations.py",
    "sim/cameras.py",
    "sim/controller.py",
    "sim/scene.py",
    "sim/stock.py",
    "sim/tasks.py",
    "sim/textures.py",
    "sim/visibility.py",
)
PLAIN = (bool, int, float, str, tuple, list, dict)


def weights_digest(victim: Victim) -> str:
    """Of the tensors as they are now, and of the plain attributes of the victim's own layers."""

    def parts() -> Iterator[str | bytes]:
        for name, tensor in sorted(victim.state_dict().items()):
            yield name
            yield tensor.cpu().flatten().view(torch.uint8).numpy().tobytes()
        for layer in _own_layers(victim):
            own = vars(layer).items()
            yield repr(sorted((k, v) for k, v in own if k[0] != "_" and isinstance(v, PLAIN)))

    return files.digest(parts())


def pattern_digest(pattern: torch.Tensor) -> str:
    return files.digest([pattern.cpu().numpy().tobytes()])


def surrogate_name(surrogate: Victim) -> str:
    return f"{surrogate.name} {weights_digest(surrogate)}"


def code_digest(victim: Victim, surrogate: Victim | None = None) -> str:
    """Of `MODULES`, and of every file that defines a class in the victim or the surrogate.

    A class may name further files of the package that it runs, as `SOURCES`.
    """
    layers = _own_layers(victim) + ([] if surrogate is None else _own_layers(surrogate))
    classes = {c for layer in layers for c in type(layer).__mro__ if _is_own(c)}
    paths, sources = set(MODULES), set()
    if isinstance(victim, Streaming):
        paths.add("episodes/streaming.py")
    for each in classes:
        paths.update(getattr(each, "SOURCES", ()))
        if getattr(sys.modules[each.__module__], "__file__", None):
            paths.add(inspect.getfile(each))
        else:  # typed into a notebook: its episodes are shared within that kernel alone
            sources.add(files.digest([cloudpickle.dumps(each)]))
    return files.digest(sorted(sources | {files.code_hash([path]) for path in paths}))


def _is_own(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in ("torch", "builtins", "abc", "typing")


def _own_layers(victim: Victim) -> list[torch.nn.Module]:
    return [layer for layer in victim.modules() if _is_own(type(layer))]


def local_platform(victim: Victim, batch: int) -> Platform:
    return Platform(
        device=device_name(victim),
        batch=batch,
        assets=assets.digest(),
        renderer=workers.call(renderer.describe),
        simulator=f"mujoco {version('mujoco')}",
    )


def provenance() -> dict[str, str]:
    """What may change the last bits of an episode. It is recorded, but not part of the key."""
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    return {
        "date": datetime.datetime.now(datetime.UTC).date().isoformat(),
        "processor": " / ".join(cpu.get(key, "?") for key in ("model name", "cpu family", "model")),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
    }
