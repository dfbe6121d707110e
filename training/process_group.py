"""The processes that `torchrun` started for one run of training. Without it, a team of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from geoshot.model.cores import usable_cores


@dataclass(frozen=True)
class ProcessGroup:
    """Every member must make the same calls in the same order. `on_machine` members share this machine's cores."""

    rank: int = 0
    size: int = 1
    on_machine: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def cores(self) -> int:
        return max(1, usable_cores() // self.on_machine)

    def average(self, tensors: list[Tensor]) -> None:
        """In place, and in one message."""
        if self.size > 1 and tensors:
            total = torch.cat([tensor.reshape(-1) for tensor in tensors]) / self.size
            dist.all_reduce(total)
            for tensor, part in zip(tensors, total.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view(tensor.shape))

    def from_leader[Value](self, value: Value) -> Value:
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values)
        return values[0]

    def to_leader[Value](self, value: Value) -> list[Value]:
        """Every member's value, in order, for the leader; nothing for the others."""
        values: list[Any] = [value] * self.size * self.leads
        if self.size > 1:
            dist.gather_object(value, values if self.leads else None)
        return values


ALONE = ProcessGroup()


@contextmanager
def joined_process_group(device: str) -> Iterator[ProcessGroup]:
    """Call before anything touches a GPU: each member is shown only its own, so torch and ONNX Runtime agree on it."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ALONE
        return
    gpus = 0 if device == "cpu" else torch.cuda.device_count()
    if gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible[int(os.environ["LOCAL_RANK"]) % gpus]
    on_machine = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    # NCCL refuses members that share a GPU.
    dist.init_process_group("cpu:gloo,cuda:nccl" if gpus >= on_machine else "gloo")
    try:
        yield ProcessGroup(dist.get_rank(), dist.get_world_size(), on_machine)
    finally:
        dist.destroy_process_group()
