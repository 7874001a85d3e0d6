"""One gradient through LingBot-VA's 20 guided steps, at full size with random weights.

The baselines call lerobot's own transformer: plainly, and with each step checkpointed.
`python -m benchmarks.lingbot --tiny` rehearses it on a CPU.
"""

import argparse
import functools
import gc
import statistics
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from benchmarks.rows import Row, timed
from trusted_imagination.victims.published.replay import recomputed

STEPS, SHIFT, GUIDANCE = 20, 5.0, 5.0
CHUNK = (4, 8, 16, 48)  # frames, height, width, channels
CACHED = 1888  # tokens of earlier looks that a late chunk attends to
TINY = {
    "num_layers": 2,
    "num_attention_heads": 2,
    "attention_head_dim": 12,
    "ffn_dim": 32,
    "text_dim": 16,
}
AGREEMENT = 0.9  # the least cosine between two gradients that differ in 16-bit rounding alone

Latents = Float[Tensor, "1 frame height width channel"]


class Measured(NamedTuple):
    seconds: float
    gigabytes: float
    gradient: Tensor


class Problem:
    """The gradient of a random projection of the imagined frames, in the observed one."""

    def __init__(self, device: str, **sizes: int) -> None:
        from lerobot.policies.lingbot_va.utils import WanTransformer3DModel

        from trusted_imagination.victims.published import lingbot_streams

        torch.manual_seed(0)
        with torch.device(device):
            torch.set_default_dtype(torch.bfloat16)  # a cast would leave the memory in fragments
            self.model = WanTransformer3DModel(**sizes).requires_grad_(False).eval()
            torch.set_default_dtype(torch.float32)
            self.observed, self.noise = torch.randn(1, *CHUNK).split([1, CHUNK[0] - 1], dim=1)
            self.weights = torch.randn_like(self.noise)
            self.prompts = torch.randn(2, 512, self.model.config.text_dim)
        self.prompts[0, 24:] = self.prompts[1, 1:] = 0  # padding, after a sentence and after none
        self.video = lingbot_streams.Video(self.model, steps=STEPS, shift=SHIFT, guidance=GUIDANCE)
        self.opening = functools.partial(lingbot_streams.Scope.opening, self.model, self.prompts)

    def ours(self, observed: Latents) -> Latents:
        return self.video.sample(self.noise, self.opening(), observed)

    def ours_late(self, observed: Latents) -> Latents:
        """A chunk with a full cache, through which alone it sees the observation."""
        scope = self.opening()
        entries, rows, _, width = scope.text.shape
        scope = scope._replace(settled=scope.text.new_zeros(entries, rows, CACHED, width), frame=60)
        seen = self.video.entries(observed.expand(1, *CHUNK), scope)
        noise = torch.cat([self.noise[:, :1].flip(-1), self.noise], dim=1)
        return self.video.sample(noise, scope.extended(seen)._replace(frame=64))[:, 1:]

    def lerobot(self, observed: Latents, call: Callable[..., Any] | None = None) -> Latents:
        from lerobot.policies.lingbot_va.utils import data_seq_to_patch, get_mesh_id

        frames, height, width, _ = CHUNK
        dtype, device = self.model.dtype, observed.device
        grid = get_mesh_id(frames, height // 2, width // 2, 0).to(device).expand(2, -1, -1)
        first, future = (x.movedim(-1, 1).to(dtype) for x in (observed, self.noise))

        def velocity(latents: Tensor, level: float) -> Tensor:
            timesteps = torch.full((2, frames), 1000 * level, device=device)
            timesteps[:, 0] = 0
            inputs = {"noisy_latents": latents.repeat(2, 1, 1, 1, 1), "timesteps": timesteps}
            output = self.model(inputs | {"grid_id": grid, "text_emb": self.prompts.to(dtype)})
            both = data_seq_to_patch((1, 2, 2), output, frames, height, width, batch_size=2)
            return both[1:] + GUIDANCE * (both[:1] - both[1:])

        for level, lower in pairwise(self.video.schedule):
            inputs = torch.cat([first, future], dim=2), level
            step = call(velocity, *inputs) if call else velocity(*inputs)
            future = future + (lower - level) * step[:, :, 1:]
        return future.movedim(1, -1)

    def gradient(self, imagine: Callable[[Latents], Latents]) -> Tensor:
        observed = self.observed.clone().requires_grad_()
        (gradient,) = torch.autograd.grad((imagine(observed) * self.weights).sum(), observed)
        return gradient.flatten().cpu()  # which waits for the GPU

    def time(self, name: str, imagine: Callable[[Latents], Latents], runs: int) -> Measured:
        """The median of `runs` after a first one, and all the memory that torch took meanwhile."""
        on_gpu = self.observed.is_cuda
        self.video.replay.forget()
        gc.collect()
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        first, *rest = [timed(lambda: self.gradient(imagine)) for _ in range(1 + runs)]
        seconds = statistics.median(each for each, _ in rest)
        gigabytes = torch.cuda.max_memory_reserved() / 1e9 if on_gpu else float("nan")
        print(f"{name}: {seconds:.3f} s, {gigabytes:.1f} GB (first: {first[0]:.1f} s)", flush=True)
        return Measured(seconds, gigabytes, rest[-1][1])


def cosine(name: str, one: Tensor, other: Tensor) -> float:
    value = float(torch.cosine_similarity(one.double(), other.double(), dim=0, eps=0))
    print(f"{name}: cosine {value:.5f}, norms {one.norm():.4g} and {other.norm():.4g}", flush=True)
    return value


def measure(*, tiny: bool = False) -> Iterator[Row]:
    on_gpu = torch.cuda.is_available()
    if not (on_gpu or tiny):
        print("`lingbot_gradient` needs a GPU with 60 GB, for its baseline.")
        return
    device = f"cuda: {torch.cuda.get_device_name()}" if on_gpu else "cpu"
    print(f"{device}, torch {torch.__version__}", flush=True)
    problem = Problem("cuda" if on_gpu else "cpu", **(TINY if tiny else {}))
    checkpointed = functools.partial(problem.lerobot, call=recomputed)

    ours = problem.time("ours", problem.ours, runs=5)
    plain = problem.time("plain", problem.lerobot, runs=1)
    agreement = cosine("ours against plain", ours.gradient, plain.gradient)
    frugal = problem.time("checkpointed", checkpointed, runs=1)
    problem.time("ours, with a full cache", problem.ours_late, runs=1)
    problem.video.replay.forget()
    problem.model.float()
    exact = problem.gradient(checkpointed)
    cosine("ours against 32 bits", ours.gradient, exact)
    cosine("plain against 32 bits", plain.gradient, exact)
    if not agreement >= AGREEMENT:
        raise RuntimeError("Our gradient is not lerobot's, so its speed means nothing.")

    for suffix, baseline, against in (
        ("", plain, "lerobot's transformer under autograd"),
        ("_checkpointed", frugal, "lerobot's transformer, each step checkpointed"),
    ):
        name = f"lingbot_gradient{suffix}"
        yield Row(name, device, baseline.seconds, ours.seconds, "s", against)
        yield Row(f"{name}_memory", device, baseline.gigabytes, ours.gigabytes, "GB", against)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a model of two narrow blocks")
    for row in measure(tiny=parser.parse_args().tiny):
        print(row, flush=True)
