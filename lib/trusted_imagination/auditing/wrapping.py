"""Make a victim of one differentiable function."""

import contextlib
import copy
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from trusted_imagination._runtime import randomness
from trusted_imagination._runtime.settings import Count, Settings
from trusted_imagination.auditing.isolation import Snapshot, evaluating
from trusted_imagination.observations import device_of
from trusted_imagination.sim.tasks import CAMERAS, IMAGE_SIZE
from trusted_imagination.victims.defended import Defended
from trusted_imagination.victims.loading import load_victim
from trusted_imagination.victims.protocol import Context, Frames, Imagined, Latent, Victim

Function = Callable[..., Tensor]


class _Shapes(Settings, frozen=True):
    image_size: Count
    views: Count
    noise_shape: tuple[Count, ...]


class Wrapped(Victim):
    """Without an encoder its latent is the frame itself. It ignores instructions."""

    views: int
    wants: tuple[str, ...]  # of `context` and `noise`

    def __init__(self, function: Function, encoder: Function | None) -> None:
        super().__init__()
        self.function, self.encoder = function, encoder
        # A method's module holds the weights that evaluation mode and `to` must reach.
        owners = (getattr(each, "__self__", None) for each in (function, encoder))
        self.owners = nn.ModuleList(each for each in owners if isinstance(each, nn.Module))
        self.register_buffer("anchor", torch.empty(0, device=device_of(self)))
        self.training = False  # not `.eval()`, which would change the user's modules for good

    def in_its_mode(self) -> contextlib.AbstractContextManager[None]:
        return evaluating(() if self.training else self.modules())

    def embed(self, instruction: str) -> Tensor:
        return torch.zeros(())

    def encode(self, pixels: Frames) -> Latent:
        seen = pixels[:, 0] if self.views == 1 else pixels[:, : self.views]
        with self.in_its_mode():
            return seen if self.encoder is None else _tensor(self.encoder(seen), "`encode`")

    def imagine(self, latent: Latent, context: Context, noise: Imagined) -> Imagined:
        offered = {"context": context, "noise": noise}
        with self.in_its_mode():
            future = self.function(latent, **{name: offered[name] for name in self.wants})
        future = _tensor(future, "The function")
        return future.to(torch.promote_types(future.dtype, torch.float32))[:, None]


def wrap(
    function: Function,
    *,
    encode: Function | None = None,
    name: str | None = None,
    image_size: int = IMAGE_SIZE,
    views: int = 1,
    noise_shape: Sequence[int] = (),
    device: str | torch.device | None = None,
) -> Victim:
    """A victim that imagines `function(pixels)`, or `function(encode(pixels))`.

    Pixels are RGB in [0, 1], of shape [batch, 3, height, width], with a view axis after the batch
    if there are several `views`. The function is given `context` if it requires it, and `noise`
    if there is a `noise_shape`. Modules run in evaluation mode, and are left as they were: those
    on another `device` are copied to it.
    """
    for each in (function, encode) if encode is not None else (function,):
        if not callable(each) or isinstance(each, type):
            raise TypeError(f"Give a function or a module's instance, not {each!r:.60}.")
    shapes = _Shapes.checked({"image_size": image_size, "views": views, "noise_shape": noise_shape})
    victim = Wrapped(function, encode)
    victim.name = name or getattr(function, "__name__", type(function).__name__)
    victim.image_size, victim.views = shapes.image_size, shapes.views
    victim.noise_shape = shapes.noise_shape
    required = _required(function)
    if "noise" in required and not noise_shape:
        raise ValueError("The function takes `noise`. Give its shape, less the batch: noise_shape.")
    victim.wants = ("context",) * ("context" in required) + ("noise",) * bool(noise_shape)
    if device is None:
        return victim
    victim.anchor = torch.empty(0, device=device)
    tensors = itertools.chain(victim.parameters(), victim.buffers())
    there = all(each.device == victim.anchor.device for each in tensors)
    return victim if there else copy.deepcopy(victim).to(device)


@contextlib.contextmanager
def borrowed(victim: Victim, *others: object, seed: int = 0) -> Iterator[Snapshot]:
    """Use the victim and `others`. Their state and the global generators are then put back."""
    with torch.inference_mode(False), contextlib.ExitStack() as stack:
        stack.enter_context(randomness.seeded(seed, device_of(victim)))
        snapshot = Snapshot((victim, others))
        stack.callback(snapshot.restore)
        # Also between calls: activation checkpointing runs modules again in the backward pass.
        for each in snapshot.modules:
            if isinstance(each, Wrapped):
                stack.enter_context(each.in_its_mode())
        yield snapshot


def as_victim(victim: Victim | Function | str) -> Victim:
    if isinstance(victim, Victim):
        return victim
    with randomness.seeded(0, torch.device("cpu")):  # a network draws initial weights
        return load_victim(victim) if isinstance(victim, str) else wrap(victim)


def views_of(victim: Victim) -> int:
    return getattr(victim, "views", len(CAMERAS))


def undefended(victim: Victim) -> Victim:
    return undefended(victim.victim) if isinstance(victim, Defended) else victim


def has_encoder(victim: Victim) -> bool:
    victim = undefended(victim)
    return not isinstance(victim, Wrapped) or victim.encoder is not None


def _required(function: Function) -> set[str]:
    """An optional `context` is the model's own, such as the text that it may attend."""
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except ValueError:  # built-in functions have none
        return set()
    return {name for name, each in signature.parameters.items() if each.default is each.empty}


def _tensor(value: Any, source: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{source} returns a {type(value).__name__}. Return one torch tensor.")
    return value
