"""What the method asks of a victim, an attacker and a monitor.

Every method is a pure function of its arguments: noise is passed in, nothing is remembered, and
the examples of a batch do not mix. That is what lets episodes be batched, resumed and verified.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from jaxtyping import Float, Int, Shaped
from torch import Tensor, nn

from trusted_imagination._runtime.settings import Attack
from trusted_imagination.defences import Alarm

Frames = Float[Tensor, "batch view 3 height width"]  # upright RGB in [0, 1]
Latent = Float[Tensor, "batch ..."]  # E(o)
Imagined = Float[Tensor, "batch future ..."]  # W(E(o), c): future frames only
Chunk = Float[Tensor, "batch steps 7"]  # actions in [-1, 1]
PerExample = Float[Tensor, " batch"]


class Context(NamedTuple):
    """The paper's c: all that a victim knows besides the current frames."""

    past: Float[Tensor, "batch history view 3 height width"]  # earlier frames, oldest first
    proprio: Float[Tensor, "batch proprio"]  # `sim.tasks.Proprio`, then what `Victim.joints` adds
    instruction: Shaped[Tensor, "batch ..."]  # from `Victim.embed`
    actions: Chunk  # whose future is to be imagined


class Victim(nn.Module, ABC):
    """A frozen encoder E and world model W."""

    name: str
    noise_shape: tuple[int, ...]  # of the sampler's standard normal noise, for one example
    image_size: int = 128
    history: int = 0  # how many earlier frames `Context.past` holds
    chunk: int = 5  # steps between decisions
    every_step: bool = False  # its earlier frames lie one step apart, not one chunk
    joints: bool = False  # `proprio` also holds a first-step flag and each frame's 9 joint angles
    tail: int = 0  # steps planned beyond the chunk. The next decision's `actions` begin with them
    next_look: int | None = 0  # which imagined frame predicts the next observation, if any does
    connected: bool = True  # its actions may read its imagination
    large: bool = False  # it takes one example at a time, and is never put in a CUDA graph whole

    @abstractmethod
    def embed(self, instruction: str) -> Shaped[Tensor, "..."]:
        """The instruction as a tensor of a fixed shape."""

    @abstractmethod
    def encode(self, pixels: Frames) -> Latent:
        """E. It must be differentiable, and does its own normalising."""

    @abstractmethod
    def imagine(self, latent: Latent, context: Context, noise: Imagined) -> Imagined:
        """W. It must be differentiable in `latent`."""


@runtime_checkable
class Denoiser(Protocol):
    """A victim that the detector can question."""

    def velocity(
        self, future: Imagined, latent: Latent, context: Context, level: float
    ) -> Imagined:
        """The denoiser's velocity at `future`, taken to be at `level` (1 is pure noise)."""

    def noised(self, future: Imagined, latent: Latent, noise: Imagined, level: float) -> Imagined:
        """`future` as training would have noised it to `level`."""


@runtime_checkable
class Approximable(Protocol):
    """A victim that the fast attacker can search more cheaply. No result is read from that."""

    def approximate(self) -> Victim:
        """A stand-in with the same latents and nearly the same futures, from fewer steps, say."""


@runtime_checkable
class Decoder(Protocol):
    """A victim whose latents, and so whose imagined frames, can be looked at."""

    def decode(self, latent: Latent) -> Frames: ...


@runtime_checkable
class Policy(Protocol):
    """A victim that acts."""

    def imagine(self, latent: Latent, context: Context, noise: Imagined) -> Imagined: ...

    def execute(self, latent: Latent, imagined: Imagined, context: Context) -> Chunk:
        """The chunk to play, from direct vision and from the future of `context.actions`."""


@runtime_checkable
class Streaming(Protocol):
    """A policy that watches every step, and remembers. As loaded, it remembers nothing."""

    def resumed(self, memory: Any, noise: Chunk) -> Victim:
        """The same victim later in an episode (`memory` is None at first), acting from `noise`.

        Its view axis holds the views of every frame since the last decision, oldest first.
        """

    def remember(self, pixels: Frames, actions: Chunk) -> Any:
        """The memory after this decision. It must be picklable, and keep nothing on a GPU."""


@runtime_checkable
class Planner(Policy, Protocol):
    """A victim that acts through MPC: `execute` refines the best of its proposals."""

    def propose(
        self, latent: Latent, context: Context, noise: Float[Tensor, "batch candidate steps 7"]
    ) -> Float[Tensor, "batch candidate steps 7"]:
        """Sample one chunk for each draw of standard normal noise."""

    def score(self, imagined: Imagined, context: Context) -> PerExample:
        """How good an imagined future is; higher is better."""


class Step(NamedTuple):
    """What an attacker or a monitor is told at one decision."""

    index: Int[Tensor, " batch"]  # type: ignore[assignment]  # the decision's number, from 0
    pixels: Frames  # clean
    context: Context
    noise: Imagined  # the sampler's
    clean: Imagined  # the future imagined from the clean frames
    epsilon: float
    draw: Frames  # seeded, and uniform in [−1, 1]
    previous: Frames  # the last decision's perturbation; zero at first
    latent: Latent  # of the clean frames
    expected: Latent | None = None  # what the last decision predicted for now; NaN at first
    attack: Attack = Attack()
    penalty: float | None = None
    evades: Sequence[Alarm] = ()  # the alarms that the attacker knows
    monitors: Mapping[str, "Monitor"] = {}  # the user's own, which those alarms may name

    def copied(self) -> "Step":
        """With tensors of its own, so that changing them in place harms nobody else."""
        own = {name: x.clone() for name, x in self._asdict().items() if isinstance(x, Tensor)}
        return self._replace(context=Context(*(x.clone() for x in self.context)), **own)  # type: ignore[arg-type]


class Seen(NamedTuple):
    """What the victim really had, attacked or not."""

    pixels: Frames
    latent: Latent
    imagined: Imagined


Attacker = Callable[[Victim, Step], Frames]  # within the budget
Monitor = Callable[[Victim, Step, Seen], PerExample]  # a score; high is suspicious
