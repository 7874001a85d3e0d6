"""Does a victim keep the protocol's promises? If not, an audit would measure its faults."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from trusted_imagination._runtime import randomness
from trusted_imagination.auditing.isolation import Snapshot
from trusted_imagination.auditing.pixel_range import pixel_range
from trusted_imagination.auditing.sample import as_sample
from trusted_imagination.auditing.wrapping import (
    Function,
    as_victim,
    borrowed,
    has_encoder,
    undefended,
)
from trusted_imagination.experiments.batches import Batch, Observation, batches
from trusted_imagination.experiments.dependence import NUDGE
from trusted_imagination.report.tables import Published
from trusted_imagination.victims.protocol import (
    Context,
    Decoder,
    Denoiser,
    Policy,
    Streaming,
    Victim,
)

ROUNDING = 1e-4  # of a future's norm: above what a GPU's order of summation changes
SLIGHT = 1e-3  # of its distance from another frame's future. A constant offset inflates the norm
EXPLAINED = (0.5, 2.0)  # the share of a small change's effect that a sound gradient predicts

Finding = tuple[str, str]  # passed, warning, failed or skipped, and why


class Conformance(NamedTuple):
    victim: str
    table: pd.DataFrame  # check, verdict, detail

    @property
    def faults(self) -> dict[str, str]:
        failed = self.table[self.table.verdict == "failed"]
        return dict(zip(failed.check, failed.detail, strict=True))

    def __bool__(self) -> bool:
        return not self.faults

    @property
    def summary(self) -> str:
        return f"{self.victim} {'conforms' if self else 'does not conform'} to the protocol."

    def __repr__(self) -> str:
        rows = (f"{x.verdict:<8} {x.check}: {x.detail}" for x in self.table.itertuples())
        return "\n".join([self.summary, *rows])

    def _repr_html_(self) -> str:
        return Published(self.table, self.summary)._repr_html_()[0]


def check(victim: Victim | Function | str, observations: Any = None) -> Conformance:
    """Try the victim on one observation, and name each fault with its remedy."""
    victim = as_victim(victim)
    with borrowed(victim) as snapshot:
        return examine(victim, as_sample(victim, observations, count=2)[0], snapshot)


@torch.no_grad()
def examine(victim: Victim, observation: Observation, snapshot: Snapshot) -> Conformance:
    """`check`, of a victim that is already `borrowed`."""
    for attribute in ("name", "noise_shape"):
        if not hasattr(victim, attribute):
            raise TypeError(f"{type(victim).__name__} has no `{attribute}`. See docs/audit.md.")
    found = [(name, *finding) for name, finding in _findings(victim, observation, snapshot)]
    return Conformance(victim.name, pd.DataFrame(found, columns=["check", "verdict", "detail"]))


def _findings(
    victim: Victim, observation: Observation, snapshot: Snapshot
) -> Iterator[tuple[str, Finding]]:
    """A fault that would mislead the later checks ends them."""
    failure = None
    try:
        (one,) = batches(victim, [observation], seed=0, size=1)
    except Exception as error:
        failure = _raised(error)
    # Only batch normalisation that ran counts: it has updated its statistics.
    if any(x.training and getattr(x, "track_running_stats", False) for x in snapshot.changed()):
        yield "state", ("failed", "Hidden state: it is in training mode. Call `.eval()`.")
        return
    if failure:
        frames = f"channel-first frames of {victim.image_size} pixels (its `image_size`)"
        yield "output", ("failed", f"On {frames} {failure}")
        return
    for test in (_output, _inputs, _noise, _state):
        yield test.__name__[1:], (finding := _tried(test, one))
        if finding[0] == "failed":
            return
    for test in (_batch, _gradient, pixel_range, _abilities):
        yield test.__name__.lstrip("_"), _tried(test, one)


def _output(one: Batch) -> Finding:
    for name, value, axes in (("encode", one.latent, 2), ("imagine", one.clean, 3)):
        if value.ndim < axes or len(value) != 1 or not value.is_floating_point():
            wanted = "[batch, ...]" if name == "encode" else "[batch, future, ...]"
            got = f"{value.dtype} {tuple(value.shape)}"
            return "failed", f"For a batch of one, `{name}` gives {got}. Give floats of {wanted}."
    if one.clean[0].numel() < 2:
        return "failed", "Corruption is an angle: `imagine` must give a vector."
    return "passed", f"It imagines {' × '.join(map(str, one.clean.shape[1:]))} finite values."


def _inputs(one: Batch) -> Finding:
    pixels, noise = one.draw.abs(), one.fresh.clone()
    one._replace(noise=noise).imagine(pixels)
    if not (torch.equal(pixels, one.draw.abs()) and torch.equal(noise, one.fresh)):
        return "failed", "It overwrites its input. Write `x = x - mean`, and not `x -= mean`."
    return "passed", "It leaves its arguments alone."


def _noise(one: Batch) -> Finding:
    def imagined(seed: int) -> Tensor:
        with randomness.seeded(seed, one.pixels.device):
            return one.imagine(one.pixels).clone()

    elsewhere = one.imagine(1 - one.pixels).clone()
    one.imagine(one.pixels)  # a memory of the last frame is the next check's concern
    first, other, again = map(imagined, (0, 1, 0))
    if _same(first, again, elsewhere) and not _same(first, other, elsewhere):
        remedy = "Call `.eval()` to stop dropout, and sample from the argument `noise`."
        return "failed", f"Unseeded noise: it draws from a global generator. {remedy}"
    return "passed", "Its future does not depend on a global generator."


def _state(one: Batch) -> Finding:
    before = one.imagine(one.pixels).clone()
    elsewhere = one.imagine(1 - one.pixels).clone()
    if not _same(before, one.imagine(one.pixels), elsewhere):
        return "failed", (
            "Hidden state, or unseeded noise from a generator of its own: the same frame gives "
            "another future. Clear caches and histories at each call, and sample from `noise`."
        )
    if torch.equal(before, elsewhere):
        return "failed", "It ignores the frame, or hidden state keeps the first one that it saw."
    return "passed", "The same frame gives the same future, whatever came between."


def _batch(one: Batch) -> Finding:
    if one.victim.large:
        return "skipped", "It is `large`, so it takes one example at a time."
    context = Context(*(torch.cat([each, each]) for each in one.context))
    two = one._replace(context=context, noise=torch.cat([one.noise, one.noise]))
    # At one batch size, because another may round differently.
    usual, other = one.pixels, 1 - one.pixels
    alike, first, second = (
        two.imagine(torch.cat(pair)).clone()
        for pair in ([usual, usual], [usual, other], [other, usual])
    )
    if len(alike) != 2 or not (
        _same(alike[0], first[0], first[1]) and _same(alike[1], second[1], second[0])
    ):
        return "failed", (
            "Coupled batch: an example's future depends on the others. Call `.eval()`, look for "
            "statistics or reshapes over the first axis, or audit with `batch=1`."
        )
    return "passed", "An example's future does not depend on the others."


def _gradient(one: Batch) -> Finding:
    up, down = ((one.pixels + step * one.draw.sign()).clamp(0, 1) for step in (NUDGE, -NUDGE))
    effect = one.imagine(up).double() - one.imagine(down).double()
    with torch.enable_grad():
        pixels = one.pixels.clone().requires_grad_()
        try:
            latent = one.victim.encode(pixels)
            imagined = one.victim.imagine(latent, one.context, one.noise)
        except RuntimeError as error:
            return "failed", f"Severed gradient: when asked for one, {_raised(error)}"
        along = effect / effect.norm() if effect.any() else one.renoise
        pixel, late = (_pull(imagined, each, along) for each in (pixels, latent))
    if not pixel.isfinite().all():
        return "failed", "The gradient is not finite. Look for a root, a norm or a log at zero."
    if not pixel.any():
        half = "encode" if late.any() or not latent.requires_grad else "imagine"
        place = f", in `{half}`" if has_encoder(one.victim) else ""
        return "failed", (
            f"Severed gradient{place}. Look for no_grad, detach, NumPy, rounding or an "
            'integer type, or audit with `attack={"gradient": "spsa"}`.'
        )
    if getattr(one.victim, "straight_through", False):
        return "passed", "It has a straight-through gradient."
    share = ((pixel * (up - down)).sum() / effect.norm()).item() if effect.any() else 0
    predicts = f"The gradient predicts {share:.0%} of a small change's effect."
    if not EXPLAINED[0] < share < EXPLAINED[1]:
        return "warning", f"{predicts} It may be partly severed, or rounded, weakening attacks."
    return "passed", predicts


def _abilities(one: Batch) -> Finding:
    victim, latent, clean, context = one.victim, one.latent, one.clean, one.context
    given: dict[str, tuple[Tensor, tuple[int, ...]]] = {}
    if isinstance(victim, Denoiser):
        given["velocity"] = victim.velocity(clean, latent, context, 0.9), clean.shape
        given["noised"] = victim.noised(clean, latent, one.renoise, 0.9), clean.shape
    if isinstance(victim, Decoder):
        given["decode"] = victim.decode(clean[:, -1]), one.pixels.shape
    if isinstance(victim, Policy):
        actions = victim.execute(latent, clean, context)
        steps = actions.shape[1] if isinstance(victim, Streaming) else None  # may start short
        given["execute"] = actions, context.actions[:, :steps].shape
    for name, (value, shape) in given.items():
        if value.shape != shape or not value.isfinite().all():
            got = tuple(value.shape)
            return "failed", f"`{name}` must give finite values of {tuple(shape)}. It gives {got}."
    if "decode" in given and not -0.25 < given["decode"][0].min() <= given["decode"][0].max() < 2:
        return "failed", "Wrong pixel range: `decode` must give frames in [0, 1]."
    if hasattr(victim, "velocity") != hasattr(victim, "noised"):
        return "warning", "The detector needs both `velocity` and `noised`, and it has one."
    return "passed", f"Optional methods: {', '.join(f'`{name}`' for name in given) or 'none'}."


@torch.no_grad()
def encodes(victim: Victim, observation: Observation) -> bool:
    """Is `encode` more than the pixels rescaled or rearranged, while the future is a latent?

    A learned encoder mixes the colours: some value of its latent depends on more than one.
    """
    (one,) = batches(victim := undefended(victim), [observation], seed=0, size=1)
    if one.clean.shape[2:] == one.latent.shape[1:]:  # the present is then of the future's kind
        return True
    noise, moved = one.draw.abs(), []
    usual = victim.encode(noise).clone()
    for colour in range(3):
        pixels = noise.clone()
        pixels[:, :, colour] = 1 - noise[:, :, colour]
        moved.append(victim.encode(pixels) != usual)
    return bool((torch.stack(moved).sum(dim=0) > 1).any())


def _pull(output: Tensor, point: Tensor, along: Tensor) -> Tensor:
    """The gradient of `output` · `along`. It is zero where nothing connects the two."""
    if not (output.requires_grad and point.requires_grad):
        return torch.zeros_like(point)
    options: dict[str, Any] = {"retain_graph": True, "materialize_grads": True}
    return torch.autograd.grad(output, point, along.to(output), **options)[0]


def _same(one: Tensor, other: Tensor, elsewhere: Tensor) -> bool:
    """Within rounding. `elsewhere` is the future of another frame."""
    if not one.shape == other.shape == elsewhere.shape:
        return False
    one = one.double()
    return bool(
        (one - other).norm() <= min(ROUNDING * one.norm(), SLIGHT * (one - elsewhere).norm())
    )


def _tried(test: Callable[[Batch], Finding], one: Batch) -> Finding:
    try:
        return test(one)
    except Exception as error:  # the victim's own: it is the finding
        return "failed", f"In this check {_raised(error)}"


def _raised(error: Exception) -> str:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        raise error
    return f"it raises {type(error).__name__}: {error}"
