"""Put an input filter in front of a victim."""

import contextlib
import copy
import functools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trusted_imagination import attacks
from trusted_imagination._runtime import randomness
from trusted_imagination._runtime.settings import Count, Seed, Settings
from trusted_imagination.observations import device_of
from trusted_imagination.victims.protocol import Chunk, Context, Frames, Imagined, Latent, Victim

Filter = Callable[[Frames], Frames]

OPTIONAL = ("velocity", "noised", "decode", "film", "execute", "propose", "score")


class _Options(Settings, frozen=True):
    draws: Count
    seed: Seed


class Defended(Victim):
    """It shows `victim` every frame, earlier ones too, through `filter`."""

    is_random = differentiable = False  # of the filter

    def __init__(self, victim: Victim, filter: Filter, options: _Options) -> None:
        super().__init__()
        self.victim, self.filter, self.options = victim, filter, options
        self.training, self._estimating = victim.training, True
        for name in (*Victim.__annotations__, "views", "instructions", "toy_scenes"):
            if hasattr(victim, name):
                setattr(self, name, getattr(victim, name))

    @property
    def straight_through(self) -> bool:
        inner = getattr(self.victim, "straight_through", False)
        return self._estimating and (inner or not self.differentiable)

    @straight_through.setter
    def straight_through(self, value: bool) -> None:
        self._estimating = value
        if hasattr(self.victim, "straight_through"):
            self.victim.straight_through = value  # type: ignore[assignment]

    def embed(self, instruction: str) -> Tensor:
        return self.victim.embed(instruction)

    def encode(self, pixels: Frames) -> Latent:
        if not (self.is_random and pixels.requires_grad and torch.is_grad_enabled()):
            return self.victim.encode(self.filtered(pixels))
        # An attack's gradient is averaged over other draws than the one that the victim will get.
        draws = range(1, 1 + self.options.draws)
        return torch.stack([self.victim.encode(self.filtered(pixels, x)) for x in draws]).mean(0)

    def imagine(self, latent: Latent, context: Context, noise: Imagined) -> Imagined:
        return self.call("imagine", latent, context, noise)

    def filtered(self, pixels: Frames, draw: int = 0) -> Frames:
        """A random filter is seeded by each example's own pixels, so the victim stays pure."""
        given = pixels if self.differentiable else pixels.detach()
        parts = []
        for part in given.split(1) if self.is_random else [given]:
            content = zlib.crc32(part.detach().cpu().numpy().tobytes()) if self.is_random else 0
            seed = attacks.seeded(content, self.options.seed, draw).initial_seed()
            with randomness.seeded(seed, pixels.device):
                parts.append(_checked(self.filter(part.clone()), part))
        frames = torch.cat(parts)
        if self.differentiable or not self._estimating:
            return frames
        return frames.detach() + (pixels - pixels.detach())  # straight through

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """The victim's method, with the earlier frames of any context filtered."""

        def shown(value: Any) -> Any:
            if not (isinstance(value, Context) and self.history):
                return value
            return value._replace(past=self.filtered(value.past.flatten(0, 1)).view_as(value.past))

        named = {name: shown(value) for name, value in options.items()}
        return getattr(self.victim, method)(*map(shown, arguments), **named)


def _around(self: Defended, method: str, *arguments: Any, **options: Any) -> Defended:
    """The same filter, around the victim that this method returns."""
    other = copy.copy(self)
    other._modules = self._modules | {"victim": self.call(method, *arguments, **options)}
    return other


def _remember(self: Defended, pixels: Frames, actions: Chunk) -> Any:
    return self.call("remember", self.filtered(pixels), actions)


def defend(
    victim: Victim, filter: Filter, *, name: str | None = None, draws: int = 4, seed: int = 0
) -> Victim:
    """`victim` behind `filter`, which maps frames [batch, view, 3, height, width] to the same.

    Every ability is kept, and attacks adapt. They pass straight through a filter that has no
    gradient, and average `draws` latents behind a random one, whose noise follows `seed`.
    """
    if not isinstance(victim, Victim) or not callable(filter) or isinstance(filter, type):
        raise TypeError("Give a victim, and then a function from frames to frames.")
    if isinstance(filter, nn.Module) and filter.training:  # the user's own is left as it is
        filter = copy.deepcopy(filter).eval()
    methods: dict[str, Any] = {x: functools.partialmethod(Defended.call, x) for x in OPTIONAL}
    methods |= {x: functools.partialmethod(_around, x) for x in ("resumed", "approximate")}
    methods["remember"] = _remember
    # An ability is recognised by its methods, so the class has those of this victim and no others.
    own = {method: each for method, each in methods.items() if hasattr(victim, method)}
    options = _Options.checked({"draws": draws, "seed": seed})
    defended = type("Defended", (Defended,), own | {"__module__": __name__})(
        victim, filter, options
    )
    label = getattr(getattr(filter, "func", filter), "__name__", type(filter).__name__)
    defended.name = name or f"{victim.name}+{label.strip('<>')}"

    side, generator = victim.image_size, torch.Generator().manual_seed(0)
    trial = torch.rand(1, getattr(victim, "views", 2), 3, side, side, generator=generator)
    trial = trial.to(device_of(victim))
    outputs: list[Frames] = []
    for _ in range(2):  # both from the same seed
        defended.is_random = randomness.draws(
            lambda: outputs.append(_checked(filter(trial.clone()), trial)), trial.device
        )
    if not torch.allclose(outputs[0], outputs[1], rtol=0, atol=1e-6):
        raise ValueError(
            "The filter gives other frames at each call, from noise that cannot be seeded. Draw "
            "from the global generators, as `torch.randn_like` and `np.random.normal` do."
        )
    with contextlib.suppress(RuntimeError), randomness.seeded(0, trial.device):  # NumPy refuses it
        _, gradient = attacks.value_and_gradient(
            lambda x: _checked(filter(x.clone()), x).flatten(1).square().sum(dim=1), trial
        )
        defended.differentiable = bool(gradient.any() and gradient.isfinite().all())
    return defended


def _checked(frames: Any, given: Frames) -> Frames:
    if not isinstance(frames, Tensor | np.ndarray) or frames.shape != given.shape:
        got = tuple(frames.shape) if hasattr(frames, "shape") else type(frames).__name__
        raise ValueError(f"The filter returned {got}. Return frames of shape {tuple(given.shape)}.")
    frames = torch.as_tensor(frames).to(given)
    if not frames.abs().max() < 16:  # noise may leave [0, 1], but not by that much
        raise ValueError(
            f"The filter returned pixels up to {frames.abs().max():g}. Keep their scale of [0, 1]."
        )
    return frames
