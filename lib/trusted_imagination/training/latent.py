"""Fit the parts of `latent`, in order: whitening, world model, drafter, progress head, refiner."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor
from tqdm import tqdm

from trusted_imagination.observations import as_frames, device_of
from trusted_imagination.training.fitting import Rows, fit
from trusted_imagination.victims.latent import COMPONENTS, FUTURE, Future, LatentVictim, Present
from trusted_imagination.victims.protocol import Chunk, Context, Frames, PerExample

PIXEL_NOISE = 0.02  # the largest amplitude; renderers differ by about 0.004
LATENT_NOISE = 0.3
GAIN_UNIT = 0.05  # metres: about what the expert covers in a chunk

Curve = Float[Tensor, " steps"]


@dataclass
class Dataset:
    """Encoded demonstrations, one row a look."""

    latent: Present
    proprio: Float[Tensor, "look 11"]
    instruction: Int[Tensor, " look"]
    label: Chunk
    executed: Chunk
    gain: PerExample  # progress that the executed chunk made; -2 if something toppled
    with_future: Rows
    on_course: Rows  # where the expert's label can still lead to success

    def context(self, rows: Rows, actions: Chunk) -> Context:
        return Context(self.latent[rows, :0], self.proprio[rows], self.instruction[rows], actions)

    def future(self, rows: Rows) -> Future:
        return torch.stack([self.latent[rows + 1 + ahead] for ahead in range(FUTURE)], dim=1)


def _noisy_frames(pixels: np.ndarray, victim: LatentVictim) -> Frames:
    frames = as_frames(pixels).to(device_of(victim))
    amplitude = PIXEL_NOISE * torch.rand_like(frames[:, :1, :1, :1, :1])
    return (frames + amplitude * (2 * torch.rand_like(frames) - 1)).clamp(0, 1)


def _jitter(latent: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    return latent + LATENT_NOISE * torch.randn_like(latent)


@torch.no_grad()
def fit_whitening(victim: LatentVictim, paths: Sequence[Path]) -> None:
    samples = [
        _noisy_frames(np.load(path)["pixels"][i % 5 :: 5], victim) for i, path in enumerate(paths)
    ]
    features = torch.cat([victim.pretrained(frames) for frames in samples])
    victim.whitening.mean = features.mean(dim=0)
    for view, centred in enumerate((features - victim.whitening.mean).unbind(1)):
        variances, directions = torch.linalg.eigh(centred.flatten(0, 1).T.cov())
        victim.whitening.basis[view] = (directions / variances.sqrt())[:, -COMPONENTS:]


@torch.no_grad()
def encode(victim: LatentVictim, paths: Sequence[Path], instruction: str) -> Dataset:
    columns = []
    for path in tqdm(paths, "encode", mininterval=5):
        episode = dict(np.load(path))
        frames = _noisy_frames(episode.pop("pixels"), victim)
        own = {
            key: torch.tensor(value, device=frames.device).float() for key, value in episode.items()
        }
        own["latent"] = torch.cat([victim.encode(some) for some in frames.split(8)])
        own["looks_left"] = torch.arange(len(frames), device=frames.device).flip(0)
        columns.append(own)
    table = {key: torch.cat([own[key] for own in columns]) for key in columns[0]}
    gain = ((table["remaining"] - table["remaining"].roll(-1)) / GAIN_UNIT).clamp(-2, 2)
    return Dataset(
        latent=table["latent"],
        proprio=table["proprio"],
        instruction=victim.embed(instruction).to(gain.device).expand(len(gain)),
        label=table["action"],
        executed=table["executed"],
        gain=gain.masked_fill(table["lost"].roll(-1).bool(), -2),
        with_future=(table["looks_left"] >= FUTURE).nonzero()[:, 0],
        on_course=(table["lost"] == 0).nonzero()[:, 0],
    )


def fit_world(victim: LatentVictim, data: Dataset, steps: int) -> Curve:
    def loss(rows: Rows) -> Float[Tensor, ""]:
        present = data.latent[rows]
        change = data.future(rows) - present[:, None]
        level = torch.rand_like(data.gain[rows]).sqrt()  # the sampler lives at high levels
        noisy = change.lerp(torch.randn_like(change), level.view(-1, 1, 1, 1))
        context = data.context(rows, data.executed[rows])
        return F.mse_loss(victim.world(noisy, present, context, level), change)

    return fit(victim.world, loss, data.with_future, steps=steps, batch=32, name="world model")


def fit_drafter(victim: LatentVictim, data: Dataset, steps: int) -> Curve:
    def loss(rows: Rows) -> Float[Tensor, ""]:
        centre, spread = victim.draft(
            _jitter(data.latent[rows]), data.context(rows, data.label[rows])
        )
        error = (centre - data.label[rows]).abs()
        return error.mean() + F.mse_loss(spread, error.detach())

    return fit(victim.drafter, loss, data.on_course, steps=steps, batch=128, name="drafter")


@torch.no_grad()
def _imagine_all(victim: LatentVictim, data: Dataset, actions: Chunk) -> Future:
    futures = []
    for rows in torch.arange(len(actions)).split(64):
        noise = torch.randn(len(rows), *victim.noise_shape, device=actions.device)
        futures.append(victim.imagine(data.latent[rows], data.context(rows, actions[rows]), noise))
    return torch.cat(futures)


def fit_progress(victim: LatentVictim, data: Dataset, steps: int) -> Curve:
    """On imagined futures of the executed chunks: pushes, fumbles and failures included."""
    imagined = _imagine_all(victim, data, data.executed)

    def loss(rows: Rows) -> Float[Tensor, ""]:
        score = victim.score(imagined[rows], data.context(rows, data.executed[rows]))
        return F.smooth_l1_loss(score, data.gain[rows], beta=0.25)

    return fit(victim.progress, loss, data.with_future, steps=steps, batch=64, name="progress")


def fit_refiner(victim: LatentVictim, data: Dataset, steps: int) -> Curve:
    """On the drafter's own samples and their imagined futures, as in a rollout."""
    everything = torch.arange(len(data.label))
    noise = torch.randn_like(data.label[:, None])
    context = data.context(everything, data.label)
    # Jittered, because on its own training frames the drafter errs less than it will later.
    drafts = victim.propose(_jitter(data.latent), context, noise)[:, 0]
    imagined = _imagine_all(victim, data, drafts)

    def loss(rows: Rows) -> Float[Tensor, ""]:
        present, future = _jitter(data.latent[rows]), _jitter(imagined[rows])
        refined = victim.execute(present, future, data.context(rows, drafts[rows]))
        return F.l1_loss(refined, data.label[rows])

    return fit(victim.refiner, loss, data.on_course, steps=steps, batch=128, name="refiner")
