"""The one training loop."""

from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from tqdm import trange

Rows = Int[Tensor, " batch"]


def fit(
    module: nn.Module,
    loss: Callable[[Rows], Float[Tensor, ""]],
    rows: Rows,
    *,
    steps: int,
    batch: int,
    rate: float = 2e-3,
    name: str = "fit",
) -> Float[Tensor, " steps"]:
    """Minimise `loss` on batches drawn from `rows`, freeze the module, and return the curve."""
    module.requires_grad_(True).train()
    optimiser = torch.optim.AdamW(module.parameters(), rate, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rate, total_steps=steps, pct_start=0.05
    )
    curve = torch.empty(steps, device=rows.device)
    for step in trange(steps, desc=name, mininterval=5):
        value = loss(rows[torch.randint(len(rows), (batch,))])
        optimiser.zero_grad()
        value.backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        curve[step] = value.detach()
    module.requires_grad_(False).eval()
    return curve.cpu()
