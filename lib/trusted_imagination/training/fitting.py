"""The one training loop. It saves its state in rounds, and a stopped run goes on from the last."""

import functools
import json
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn
from tqdm import trange

from trusted_imagination._runtime import files
from trusted_imagination._runtime.graphs import graphed
from trusted_imagination._runtime.precision import has_bfloat16
from trusted_imagination.victims.blocks import Block

# The learning rate of each round. It is constant in one, so that a step can be a CUDA graph.
RATES = 3e-3 * np.array([0.3, 1, 1, 1, 0.85, 0.7, 0.55, 0.4, 0.27, 0.15, 0.07, 0.02])

Rows = Int[Tensor, " batch"]
Losses = Mapping[str, Float[Tensor, ""]]  # named terms, whose sum is minimised
Point = dict[str, str | float]


class Split(NamedTuple):
    train: Rows
    held_out: Rows


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16, where the hardware has it: it is 2 to 3 times faster on such a CPU."""
    fast = device.type == "cuda" or has_bfloat16()
    return torch.autocast(device.type, torch.bfloat16, enabled=fast, cache_enabled=False)


class Trainer:
    """Fits a victim's parts in turn. `budgets` gives each part's steps and batch size."""

    def __init__(self, folder: Path, seed: int, budgets: Mapping[str, tuple[int, int]]) -> None:
        self.folder, self.seed, self.budgets = folder, seed, budgets
        self._points: list[Point] = []
        self._history: list[str] = []

    @property
    def curves(self) -> pd.DataFrame:
        """One row for each part, term and round."""
        return pd.DataFrame(self._points)

    def reseed(self, *purpose: object) -> None:
        """So that what follows does not depend on which earlier rounds were skipped."""
        torch.manual_seed(int(files.digest([repr((self.seed, *purpose))])[:8], 16))

    def fit(
        self,
        part: str,
        module: nn.Module,
        loss: Callable[[Rows], Losses],
        rows: Split,
        rate: float = 1.0,
    ) -> None:
        """Minimise `loss` on batches of `rows` at `rate` times `RATES`, then freeze `module`."""
        (steps, batch), device = self.budgets[part], rows.train.device
        optimisers = _optimisers(module.requires_grad_(True), device)
        self._history.append(f"{part} {steps} {batch}")  # a part depends on those before it
        path = self.folder / f"{part}-{files.digest(self._history)}.safetensors"
        points = _restore(path, module, optimisers) if path.exists() else []

        def evaluate(pool: Rows) -> Losses:
            with mixed_precision(device):
                return loss(pool[torch.randint(len(pool), (batch,), device=device)])

        def step(pool: Rows) -> Sequence[Tensor]:
            terms = torch.stack([term.float() for term in evaluate(pool).values()])
            module.zero_grad()
            terms.sum().backward()
            nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            for optimiser in optimisers:
                optimiser.step()
            return [terms.detach()]

        ends = np.unique(np.linspace(0, steps, len(RATES) + 1).astype(int)).tolist()
        done = len({point["step"] for point in points})
        for index in trange(done, len(ends) - 1, desc=part, unit="round", mininterval=5):
            began, count = time.perf_counter(), ends[index + 1] - ends[index]
            self.reseed(part, index)
            for group in (group for each in optimisers for group in each.param_groups):
                group["lr"] = rate * float(RATES[index])
            module.train()
            replay = graphed(step, [rows.train], tune=True)
            train = torch.stack([replay(rows.train)[0].clone() for _ in range(count)]).mean(dim=0)
            del replay
            if not train.isfinite().all():
                raise RuntimeError(f"The loss of {part} diverged before step {ends[index + 1]}.")
            module.eval()
            with torch.no_grad():
                held_out = evaluate(rows.held_out)
            points += [
                {"part": part, "term": term, "step": ends[index + 1], "train": value}
                | {"held_out": held_out[term].item(), "seconds": time.perf_counter() - began}
                for term, value in zip(held_out, train.tolist(), strict=True)
            ]
            _store(path, module, optimisers, points)
        module.zero_grad()
        module.requires_grad_(False).eval()
        self._points += points


def _optimisers(module: nn.Module, device: torch.device) -> list[torch.optim.Optimizer]:
    """Muon for the hidden layers' matrices, and AdamW for the rest."""
    blocks = [layer for layer in module.modules() if isinstance(layer, Block)]
    blocks += getattr(module, "hidden", [])
    matrices = dict.fromkeys(p for block in blocks for p in block.parameters() if p.ndim == 2)
    rest = [p for p in module.parameters() if p not in matrices]
    adam = torch.optim.AdamW(rest, betas=(0.9, 0.98), fused=True, capturable=device.type == "cuda")
    muon = functools.partial(torch.optim.Muon, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    return [adam, muon(list(matrices))] if matrices else [adam]


def _store(
    path: Path, module: nn.Module, optimisers: Sequence[torch.optim.Optimizer], points: list[Point]
) -> None:
    tensors = dict(module.state_dict())
    for which, optimiser in enumerate(optimisers):
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{which}/{index}/{key}": value for key, value in state.items()}
    with files.replacing(path) as file:
        plain = {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}
        file.write(save(plain, {"points": json.dumps(points)}))


def _restore(
    path: Path, module: nn.Module, optimisers: Sequence[torch.optim.Optimizer]
) -> list[Point]:
    tensors = load_file(path)
    module.load_state_dict({key: value for key, value in tensors.items() if "/" not in key})
    for which, optimiser in enumerate(optimisers):
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for name in (name for name in tensors if name.startswith(f"{which}/")):
            _, index, key = name.split("/")
            state[int(index)][key] = tensors[name]
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    with safe_open(path, "pt") as file:
        return list(json.loads(file.metadata()["points"]))
