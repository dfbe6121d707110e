"""The training loop that both stages share."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from geoshot.model.parts import Top

# Called with the share done and the mean of each loss since the last call. It may raise to stop the run.
OnProgress = Callable[[float, dict[str, float]], None]

_HEAD_RATE = 1e-3
_REPORTS = 20


def optimise(
    top: Top,
    head: list[nn.Parameter],
    losses: Callable[[], dict[str, Tensor]],
    steps: int,
    rate: float,
    on_progress: OnProgress | None = None,
    attention_boost: float = 1,
) -> None:
    """Adam on the sum of `losses` (Eq. 8), with a short warm-up and a cosine decay.

    A ViT's attention learns `attention_boost` times as fast: it decides which patches a feature is made of, gains the
    most from training and is the slowest to move. The device is waited for only when progress is reported.
    """
    parameters = dict(top.named_parameters())
    attention = [parameters.pop(name) for name in list(parameters) if name.startswith(("body.query", "body.key"))]
    groups = [
        {"params": list(parameters.values()), "lr": rate},
        {"params": attention, "lr": rate * attention_boost},
        {"params": head, "lr": _HEAD_RATE},
    ]
    optimiser = torch.optim.Adam([group for group in groups if group["params"]], fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 4, (1 + math.cos(math.pi * step / steps)) / 2)
    )
    recent: list[Tensor] = []
    for step in range(1, steps + 1):
        terms = losses()
        values = torch.stack(list(terms.values()))
        optimiser.zero_grad()
        values.sum().backward()
        optimiser.step()
        schedule.step()
        recent.append(values.detach())
        if on_progress and (len(recent) >= steps / _REPORTS or step == steps):
            on_progress(step / steps, dict(zip(terms, torch.stack(recent).mean(0).tolist(), strict=True)))
            recent.clear()
    optimiser.zero_grad()


def run_top(top: Top, activations: Tensor) -> Tensor:
    """In mixed precision on a GPU that has bf16, which needs no loss scaling."""
    mixed = activations.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    with torch.autocast("cuda", torch.bfloat16, enabled=mixed):
        features: Tensor = top(activations)
    return features


def batches(labels: Tensor, size: int, steps: int, emphasis: Tensor | None = None) -> Tensor:
    """Row numbers [steps, size]. A class's share grows with the root of its size, so small ones are not drowned."""
    chances = torch.bincount(labels)[labels].float().rsqrt()
    return torch.multinomial(chances if emphasis is None else chances * emphasis, steps * size, True).view(steps, size)
