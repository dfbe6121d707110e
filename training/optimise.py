"""The training loop that both stages share."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from geoshot.model.networks.parts import Top
from geoshot.model.networks.siglip.network import SiglipTop
from geoshot.training.checkpoints import Checkpoint
from geoshot.training.process_group import SINGLE_PROCESS, ProcessGroup

# Called with the share done and the mean of each loss since the last call. It may raise to stop the run.
type OnProgress = Callable[[float, dict[str, float]], None]
# Called with the number of a step, and gives each loss of that step's batch by name.
type LossesOfStep = Callable[[int], dict[str, Tensor]]

_REPORTS = 20
_MOST_STEPS_UNREPORTED = 100
_ATTENTION = ("body.query", "body.key", "body.probes")
_CPU_HAS_BF16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@dataclass(frozen=True)
class Rates:
    """The learning rates of the top and of the head, which holds the class weights.

    A transformer's attention learns `attention_boost` times as fast as the rest of the top. It decides which patches
    a feature is made of, so it gains the most from training, but it is the slowest to move.

    Only a network that learns `from_scratch` has its batch-norm statistics updated. Rates warm up and then decay,
    unless they are `constant`. `sgd` takes the place of Adam in the paper's single-stage experiment.
    """

    top: float
    head: float = 1e-3
    attention_boost: float = 1
    from_scratch: bool = False
    weight_decay: float = 0
    constant: bool = False
    sgd: bool = False


def attention_boost(top: Top) -> float:
    """SigLIP's probes are the product of a query and the keys, and have to move further than either would."""
    return 20 if isinstance(top.body, SiglipTop) else 4


class _Learner(nn.Module):
    """All that learns as one module, which is what DistributedDataParallel and a checkpoint take."""

    def __init__(self, top: Top, head: list[nn.Parameter], losses: LossesOfStep) -> None:
        super().__init__()
        self.top = top
        self.head = nn.ParameterList(head)
        self.losses = losses

    def forward(self, step: int) -> dict[str, Tensor]:
        return self.losses(step)


def optimise(
    top: Top,
    head: list[nn.Parameter],
    losses: LossesOfStep,
    steps: int,
    rates: Rates,
    on_progress: OnProgress | None = None,
    processes: ProcessGroup = SINGLE_PROCESS,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Train `top` and `head` in place, on the sum of each step's `losses` (Eq. 8).

    The loop waits for a GPU only when it reports progress or saves.
    """
    learner = _Learner(top, head, losses)
    optimiser = _optimiser(top, head, rates)
    peak_rates = [group["lr"] for group in optimiser.param_groups]
    for module in top.modules():
        module.training = rates.from_scratch or isinstance(module, nn.Dropout)
    first_step = checkpoint.restore(learner, optimiser, processes) if checkpoint else 0
    run_step = processes.data_parallel(learner)
    steps_per_report = min(steps / _REPORTS, _MOST_STEPS_UNREPORTED)
    unreported: list[Tensor] = []
    for step in range(first_step, steps):
        for group, peak in zip(optimiser.param_groups, peak_rates, strict=True):
            group["lr"] = peak if rates.constant else peak * _share_of_peak_rate(step, steps)
        terms = run_step(step)
        values = torch.stack(list(terms.values()))
        optimiser.zero_grad()
        values.sum().backward()
        optimiser.step()

        done = step + 1
        if checkpoint and processes.is_leader and (checkpoint.is_due or done == steps):
            checkpoint.save(learner, optimiser, done)
        unreported.append(values.detach())
        if len(unreported) >= steps_per_report or done == steps:
            if on_progress:
                means = torch.stack(unreported).mean(0).tolist()
                on_progress(done / steps, dict(zip(terms, means, strict=True)))
            unreported.clear()
    # The last step has left each process with the batch-norm statistics of its own batch.
    processes.copy_from_leader(top.buffers())
    optimiser.zero_grad()
    top.eval()


def _share_of_peak_rate(step: int, steps: int) -> float:
    """A short warm-up, and then a cosine decay."""
    warm_up = (step + 1) / max(4, steps / 100)
    decay = (1 + math.cos(math.pi * step / steps)) / 2
    return min(warm_up, decay)


def _optimiser(top: Top, head: list[nn.Parameter], rates: Rates) -> torch.optim.Optimizer:
    parameters = {name: parameter for name, parameter in top.named_parameters() if parameter.requires_grad}
    attention = [parameters.pop(name) for name in list(parameters) if name.startswith(_ATTENTION)]
    groups = [
        {"params": list(parameters.values()), "lr": rates.top, "weight_decay": rates.weight_decay},
        {"params": attention, "lr": rates.top * rates.attention_boost},
        {"params": head, "lr": rates.head},
    ]
    kind = torch.optim.SGD if rates.sgd else torch.optim.AdamW
    return kind([group for group in groups if group["params"]], weight_decay=0, fused=True)


def run_top(top: Top, activations: Tensor) -> Tensor:
    """In mixed precision where the hardware has bf16, which needs no loss scaling."""
    mixed = torch.cuda.is_bf16_supported(including_emulation=False) if activations.is_cuda else _CPU_HAS_BF16
    with torch.autocast(activations.device.type, torch.bfloat16, enabled=mixed):
        features: Tensor = top.pooled(activations)
    return features
