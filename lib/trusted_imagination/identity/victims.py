"""Identify a victim: by its weights, by value, and by what it returns on a fixed input."""

import contextlib
import copy
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trusted_imagination import attacks, objectives
from trusted_imagination._runtime import files, provenance, randomness
from trusted_imagination.episodes.records import Response
from trusted_imagination.identity.values import STAMP, Digest, Unidentifiable, digest
from trusted_imagination.observations import device_name, device_of, observe
from trusted_imagination.sim.tasks import CAMERAS, TASKS, instruction
from trusted_imagination.victims.protocol import Decoder, Denoiser, Planner, Policy, Victim

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())
PROPRIO = (0.05, -0.1, 0.9, 1, 0, 0, 0, 0, -1, 0.03, -0.03)  # a hand that points down

Outputs = Mapping[str, Tensor]


def weights_digest(victim: Victim) -> str:
    """Of the tensors as they are now. Weights that an earlier release named keep that name."""
    tensors = {k: x for k, x in sorted(victim.state_dict().items()) if isinstance(x, Tensor)}
    name = files.digest(x for k, each in tensors.items() for x in (k, files.tensor_bytes(each)))
    return str(RELEASED["weights"].get(name, name))


def stamped(victim: Victim) -> Victim:
    """Mark one of our victims as loaded. Until it is changed, its weights identify it."""
    with contextlib.suppress(Unidentifiable):
        if not (state := digest(victim)).foreign:
            setattr(victim, STAMP, state.held)
    return victim


def as_loaded(module: Any) -> str | None:
    """The name of one of our victims, if nothing of it has changed since it was loaded."""
    with contextlib.suppress(Unidentifiable):
        if hasattr(module, STAMP) and digest(module).held == getattr(module, STAMP):
            return f"{weights_digest(module)} {getattr(module, 'instructions', ())}"
    return None


def identify(value: Any) -> Digest:
    """A digest by value, in which our own unchanged victims count by their weights."""
    return digest(value, as_loaded)


def response(victim: Victim) -> Response:
    """What each of its methods returns on one fixed input. A large victim is not asked."""
    if victim.large:
        known_task(victim)  # a tokenizer settles at its first call
        return Response()
    if as_loaded(victim):  # on a CPU its answers are the same everywhere, but for rounding
        on_cpu = victim if device_of(victim).type == "cpu" else copy.deepcopy(victim).cpu()
        with one_thread():
            return Response(values=_summaries(_outputs(on_cpu, gradient=True)))
    return repeatable(lambda: _outputs(victim), victim, f"`{victim.name}`")


def repeatable(run: Callable[[], Outputs], victim: Victim, who: str) -> Response:
    """The response of a user's code. It is an error if a second call gives another."""
    device, machine = device_of(victim), provenance.machine()
    # A GPU's results are not repeatable to the bit, so they are compared as another machine's are.
    where = f"{machine['processor']}, torch {machine['torch']}" if device.type == "cpu" else None
    responses = []

    def ask() -> None:
        with one_thread():
            responses.append(
                Response(
                    values=_summaries(run()),
                    machine=where or device_name(victim),
                    exact=bool(where),
                )
            )

    drew = randomness.draws(ask, device)
    with randomness.seeded(1, device):
        ask()
    if not responses[0].agrees(responses[1]) or (drew and not where):
        raise ValueError(
            f"{who} gives other results for the same input, so its episodes could be neither "
            "paired nor repeated. Take all noise from the arguments (`noise`, `step.draw`), call "
            "`.eval()`, and keep no state between calls: `step.previous` has the last change."
        )
    return responses[0]


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """The number of threads changes the last bits of a sum."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def known_task(victim: Victim) -> int:
    """The first whose instruction it takes."""
    for task in range(len(TASKS) - 1):
        with contextlib.suppress(ValueError, LookupError):
            victim.embed(instruction(task))
            return task
    return len(TASKS) - 1


def fixed_observation(victim: Victim, frames: int) -> tuple[Any, Any]:
    """Pixels and proprioception, as the simulator would give them."""
    shape = (frames, len(CAMERAS), victim.image_size, victim.image_size, 3)
    joints = [1.0, *[0.1] * 9 * frames] * victim.joints
    pixels = (127.5 + 127 * _uniform(*shape)).byte().numpy()
    return pixels, torch.tensor([*PROPRIO, *joints]).numpy()


@torch.no_grad()
def _outputs(victim: Victim, *, gradient: bool = False) -> Outputs:
    observation = (x[None] for x in fixed_observation(victim, victim.history + 1))
    pixels, context = observe(victim, *observation, [instruction(known_task(victim))])  # type: ignore[call-arg]
    context = context._replace(actions=0.5 * _uniform(*context.actions.shape).to(pixels))
    latent = victim.encode(pixels)
    noise = _uniform(1, *victim.noise_shape).to(pixels)
    imagined = victim.imagine(latent, context, noise)
    outputs = {"encode": latent, "imagine": imagined}
    if gradient:
        loss = objectives.targeted(victim, context, noise, target=-imagined)
        outputs["gradient"] = attacks.value_and_gradient(loss, pixels)[1]
    if isinstance(victim, Policy):
        outputs["execute"] = victim.execute(latent, imagined, context)
    if isinstance(victim, Planner):
        noise = _uniform(1, 4, *context.actions.shape[1:]).to(pixels)
        outputs["propose"] = victim.propose(latent, context, noise)
        outputs["score"] = victim.score(imagined, context)
    if isinstance(victim, Denoiser):
        noisy = victim.noised(imagined, latent, _uniform(*imagined.shape).to(imagined), 0.9)
        outputs["velocity"] = victim.velocity(noisy, latent, context, 0.9)
    if isinstance(victim, Decoder):
        outputs["decode"] = victim.decode(latent)
    return outputs


def _uniform(*shape: int, seed: int = 0) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return 2 * torch.rand(shape, generator=generator, dtype=torch.float32) - 1


def _summaries(outputs: Outputs) -> dict[str, tuple[float, float, float]]:
    """Each output's RMS and two random projections, which are about that large."""
    summaries = {}
    for name, output in outputs.items():
        values = output.detach().cpu().double().flatten().nan_to_num(0, 0, 0)
        one, other = (
            _uniform(2, len(values), seed=1).double() @ values / len(values) ** 0.5
        ).tolist()
        summaries[name] = (values.square().mean().sqrt().item(), one, other)
    return summaries
