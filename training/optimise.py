"""The training loop that both stages share."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from geoshot.model.networks.parts import Top
from geoshot.model.networks.siglip.network import SiglipTop
from geoshot.training.checkpoints import Checkpoint
from geoshot.training.process_group import ALONE, ProcessGroup

# Called with the share done and the mean of each loss since the last call. It may raise to stop the run.
type OnProgress = Callable[[float, dict[str, float]], None]

_REPORTS, _MOST_STEPS_UNREPORTED = 20, 100
_WEIGHT_DECAY = 0.05
_ATTENTION = ("body.query", "body.key", "body.probes")
_CPU_HAS_BF16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@dataclass(frozen=True)
class Rates:
    """A transformer's attention learns `attention_boost` times as fast as the rest of the top.

    It decides which patches a feature is made of, gains the most from training and is the slowest to move. Only a
    network that learns `from_scratch` has its batch-norm statistics updated and its weights decayed.
    """

    top: float
    head: float = 1e-3
    attention_boost: float = 1
    from_scratch: bool = False


def attention_boost(top: Top) -> float:
    """SigLIP's probes are the product of a query and the keys, and have to move further than either would."""
    return 20 if isinstance(top.body, SiglipTop) else 4


def optimise(
    top: Top,
    head: list[nn.Parameter],
    losses: Callable[[int], dict[str, Tensor]],
    steps: int,
    rates: Rates,
    on_progress: OnProgress | None = None,
    team: ProcessGroup = ALONE,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Adam on the sum of each step's `losses` (Eq. 8), with a short warm-up and a cosine decay.

    The device is waited for only when progress is reported or saved.
    """
    optimiser, state = _adam(top, head, rates), [*top.state_dict().values(), *head]
    peaks = [group["lr"] for group in optimiser.param_groups]
    for module in top.modules():
        module.training = rates.from_scratch or isinstance(module, nn.Dropout)
    recent: list[Tensor] = []
    for step in range(checkpoint.restore(state, optimiser, team) if checkpoint else 0, steps):
        share = min((step + 1) / max(4, steps / 100), (1 + math.cos(math.pi * step / steps)) / 2)
        for group, peak in zip(optimiser.param_groups, peaks, strict=True):
            group["lr"] = share * peak
        terms = losses(step)
        values = torch.stack(list(terms.values()))
        optimiser.zero_grad()
        values.sum().backward()
        team.average([p.grad for group in optimiser.param_groups for p in group["params"] if p.grad is not None])
        optimiser.step()
        recent.append(values.detach())
        last = step + 1 == steps
        if checkpoint and team.leads:
            checkpoint.keep(state, optimiser, step + 1, last)
        if len(recent) >= min(steps / _REPORTS, _MOST_STEPS_UNREPORTED) or last:
            if on_progress:
                on_progress((step + 1) / steps, dict(zip(terms, torch.stack(recent).mean(0).tolist(), strict=True)))
            recent.clear()
    team.average([buffer for name, buffer in top.named_buffers() if "running_" in name])
    optimiser.zero_grad()
    top.eval()


def _adam(top: Top, head: list[nn.Parameter], rates: Rates) -> torch.optim.Optimizer:
    parameters = {name: parameter for name, parameter in top.named_parameters() if parameter.requires_grad}
    attention = [parameters.pop(name) for name in list(parameters) if name.startswith(_ATTENTION)]
    groups = [
        {"params": list(parameters.values()), "lr": rates.top, "weight_decay": _WEIGHT_DECAY * rates.from_scratch},
        {"params": attention, "lr": rates.top * rates.attention_boost},
        {"params": head, "lr": rates.head},
    ]
    return torch.optim.AdamW([group for group in groups if group["params"]], weight_decay=0, fused=True)


def run_top(top: Top, activations: Tensor) -> Tensor:
    """In mixed precision where the hardware has bf16, which needs no loss scaling."""
    mixed = torch.cuda.is_bf16_supported(including_emulation=False) if activations.is_cuda else _CPU_HAS_BF16
    with torch.autocast(activations.device.type, torch.bfloat16, enabled=mixed):
        features: Tensor = top.pooled(activations)
    return features
