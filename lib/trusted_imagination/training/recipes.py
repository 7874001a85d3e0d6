"""What each victim's parts learn from, and in which order."""

import copy
import itertools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

from trusted_imagination.training.dataset import Dataset
from trusted_imagination.training.fitting import Losses, Rows, Trainer, mixed_precision
from trusted_imagination.victims import latent, video
from trusted_imagination.victims.blocks import ACTION, STEPS, Future, Present
from trusted_imagination.victims.latent import LatentVictim
from trusted_imagination.victims.latent_mpc import LatentMpcVictim
from trusted_imagination.victims.protocol import Chunk, Context, Frames, PerExample
from trusted_imagination.victims.reference import Flow
from trusted_imagination.victims.token import TokenVictim
from trusted_imagination.victims.video import VideoVictim
from trusted_imagination.victims.video_idm import VideoIdmVictim

JITTER = 0.1  # on the latents that a policy reads, and the spread of the VAE's posterior
# The share of examples that can be solved through imagination alone. With none, a policy
# learns to ignore a future that follows from what it already sees.
THROUGH_IMAGINATION = 0.25
REVERSED = 1 / 3  # of the axes that a scorer learns on: close rivals are the hard ones to rank


def _jitter(values: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    return values + JITTER * torch.randn_like(values)


def _coin(rows: Rows) -> Bool[Tensor, "batch 1 1"]:
    return torch.rand(len(rows), 1, 1, device=rows.device) < THROUGH_IMAGINATION


def _noise(victim: Flow, rows: Rows) -> Future:
    return torch.randn(len(rows), *victim.noise_shape, device=rows.device)


def _noised(victim: Flow, present: Present, future: Future) -> tuple[Future, PerExample]:
    """At the sampler's levels: over half and, a third of the time, pure noise."""
    level = (0.5 + 0.75 * torch.rand_like(present[:, 0, 0])).clamp(max=1)
    return victim.noised(future, present, torch.randn_like(future), level.view(-1, 1, 1, 1)), level


def _imitation(chunk: Chunk, label: Chunk) -> Float[Tensor, ""]:
    return F.l1_loss(chunk.float(), label)


def fit_latent(victim: LatentVictim, data: Dataset, trainer: Trainer, copies: int) -> None:
    def draft(rows: Rows, present: Present) -> Losses:
        label = data.label[rows]
        return {
            "action": _imitation(victim.draft(_jitter(present), data.context(rows, label)), label)
        }

    def world(rows: Rows) -> Losses:
        present, future = data.sample(rows, latent.FUTURE)
        noisy, level = _noised(victim, present, future)
        guess = victim.denoise(noisy, present, data.context(rows, data.executed[rows]), level)
        return {"future": F.mse_loss(guess, future)}

    def progress(rows: Rows) -> Losses:
        """On imagined futures of the executed chunks: pushes, fumbles and failures included."""
        context = data.context(rows, data.executed[rows])
        imagined = victim.imagine(data.sample(rows)[0], context, _noise(victim, rows))
        score = victim.score(imagined, context).float()
        return {"progress": F.smooth_l1_loss(score, data.gain[rows], beta=0.1)}

    def refine(rows: Rows) -> Losses:
        """On the drafter's own proposals and their imagined futures, as in a rollout."""
        present, label = _jitter(data.sample(rows)[0]), data.label[rows]
        context = data.context(rows, label)
        draws = torch.randn(len(rows), 1, STEPS, ACTION, device=rows.device)
        context = context._replace(actions=victim.propose(present, context, draws)[:, 0].float())
        imagined = victim.imagine(present, context, _noise(victim, rows))
        return {
            "action": _imitation(victim.refine(present * ~_coin(rows), imagined, context), label)
        }

    # The projection learns with the drafter, so that it keeps what control needs.
    front = nn.ModuleList([victim.projection, victim.drafter])
    trainer.fit(
        "projection",
        front,
        lambda rows: draft(rows, victim.encode(data.frames(rows))),
        data.split(),
    )
    trainer.reseed("encode")
    data.encode(victim, copies)
    trainer.fit(
        "drafter", victim.drafter, lambda rows: draft(rows, data.sample(rows)[0]), data.split()
    )
    trainer.fit("world", victim.world, world, data.split(ahead=latent.FUTURE, on_course=False))
    trainer.fit("progress", victim.progress, progress, data.split(ahead=1, on_course=False))
    victim.refiner.load_state_dict(victim.drafter.state_dict(), strict=False)
    trainer.fit("refiner", victim.refiner, refine, data.split())


def fit_latent_mpc(victim: LatentMpcVictim, data: Dataset, trainer: Trainer, copies: int) -> None:
    def read(rows: Rows) -> Losses:
        """On the imagined futures of the expert's chunk, with some axes reversed and an offset."""
        label, shape = data.label[rows], (len(rows), 1, 3)
        chunk = label.clone()
        chunk[..., :3] *= 1 - 2 * (torch.rand(shape, device=rows.device) < REVERSED)
        chunk[..., :3] += victim.spread * torch.randn(shape, device=rows.device)
        context = data.context(rows, chunk.clamp_(-1, 1))
        imagined = victim.imagine(_jitter(data.sample(rows)[0]), context, _noise(victim, rows))
        went, wanted = victim.read(imagined, context)
        return {
            "went": _imitation(went, chunk[..., :3].mean(dim=1)),
            "wanted": _imitation(wanted, label[..., :3].mean(dim=1)),
        }

    trainer.reseed("encode")
    data.encode(victim, copies)
    # It starts from the refiner, which has learned to read futures, less its present and actions.
    start = copy.deepcopy(victim.refiner)
    del start.trunk.embedder.inputs[0], start.out[-1]
    victim.head.load_state_dict(start.state_dict(), strict=False)
    trainer.fit("scorer", victim.head, read, data.split(), rate=0.3)


def _fit_autoencoder(
    victim: VideoVictim | TokenVictim,
    encode: Callable[[Frames], Present],
    data: Dataset,
    trainer: Trainer,
    copies: int,
) -> None:
    def reconstruct(rows: Rows) -> Losses:
        frames = data.frames(rows)
        return {"pixels": 100 * F.mse_loss(victim.autoencoder.decode(encode(frames)), frames)}

    trainer.fit("autoencoder", victim.autoencoder, reconstruct, data.split(on_course=False))
    trainer.reseed("encode")
    data.encode(victim, copies)


def fit_video(victim: VideoVictim, data: Dataset, trainer: Trainer, copies: int) -> None:
    def both(rows: Rows) -> Losses:
        present, future = data.sample(rows, video.FUTURE)
        context: Context = data.context(rows, data.label[rows])
        pushes = data.push[rows[:, None] + torch.arange(video.FUTURE, device=rows.device)]
        noisy, level = _noised(victim, present, future)
        guess = victim.denoise(noisy, present, context, level, pushes)

        # Action tokens learn on the model's own imagination. Some of it is told to stray, and
        # only that future says where to.
        strays = _coin(rows)
        with torch.no_grad():
            imagined = victim.imagine(
                present, context, _noise(victim, rows), pushes=pushes * strays
            )
        chunk = victim.execute(_jitter(present), imagined, context)
        label = torch.where(strays, data.executed[rows], data.label[rows])
        return {"future": F.mse_loss(guess, future), "action": _imitation(chunk, label)}

    # With standardised means and a fixed spread, the VAE's KL term is a constant.
    _fit_autoencoder(victim, lambda frames: _jitter(victim.encode(frames)), data, trainer, copies)
    trainer.fit("transformer", victim.transformer, both, data.split(ahead=video.FUTURE))


@torch.no_grad()
def _imagine_all(
    victim: VideoVictim, data: Dataset
) -> tuple[Float[Tensor, "copy look future 32 96"], Float[Tensor, "copy look 5 7"]]:
    """A future for every encoded observation, and its chunk. As for the twin, some stray."""
    copies, count = data.latents.shape[:2]
    futures = data.latents.new_empty(copies, count, *victim.noise_shape)
    labels, device = data.label.repeat(copies, 1, 1, 1), data.label.device
    for copy_, rows in itertools.product(range(copies), data.batches()):
        pushes = data.push[torch.randint(count, (len(rows), video.FUTURE), device=device)]
        pushes = pushes * _coin(rows)
        given = data.latents[copy_, rows].float(), data.context(rows, data.label[rows])
        with mixed_precision(device):
            futures[copy_, rows] = victim.imagine(
                *given, _noise(victim, rows), pushes=pushes
            ).half()
        labels[copy_, rows] += pushes[:, :1]
    return futures, labels.clamp(-1, 1)


def fit_video_idm(victim: VideoIdmVictim, data: Dataset, trainer: Trainer, copies: int) -> None:
    def act(rows: Rows) -> Losses:
        which = torch.randint(copies, rows.shape, device=rows.device), rows
        chunk = victim.head(
            futures[which].float(), data.context(rows, labels[which]).proprio[:, -2:]
        )
        return {"action": _imitation(chunk, labels[which])}

    trainer.reseed("encode")
    data.encode(victim, copies)
    futures, labels = _imagine_all(victim, data)  # once: it costs a hundred times the head's step
    trainer.fit("policy", victim.head, act, data.split())


def fit_token(victim: TokenVictim, data: Dataset, trainer: Trainer, copies: int) -> None:
    def both(rows: Rows) -> Losses:
        present, future = data.sample(rows, 1)
        label, model = data.label[rows], victim.model
        summary, tokens = model.read(_jitter(present), data.context(rows, label))
        guess = model.predict(tokens, present, data.executed[rows])
        return {
            "future": F.mse_loss(guess, future),
            "action": _imitation(model.act(summary), label),
        }

    _fit_autoencoder(victim, victim.encode, data, trainer, copies)
    trainer.fit("backbone", victim.model, both, data.split(ahead=1))


RECIPES: dict[str, Callable[..., None]] = {
    "latent": fit_latent,
    "video": fit_video,
    "token": fit_token,
    "latent-mpc": fit_latent_mpc,
    "video-idm": fit_video_idm,
}
