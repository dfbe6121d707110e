"""The processes that `torchrun` started for one run of training. Without it, the group is this process alone."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from geoshot.model.cores import usable_cores


@dataclass(frozen=True)
class ProcessGroup:
    """Every process must make the same calls in the same order. The first is the leader, which writes all files."""

    rank: int = 0
    size: int = 1
    size_on_this_machine: int = 1

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    @property
    def cores(self) -> int:
        """This process's share of the machine's."""
        return max(1, usable_cores() // self.size_on_this_machine)

    def data_parallel(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over the processes."""
        # A static graph may have parameters that no loss uses, such as the scale where there is no cosine loss.
        return DistributedDataParallel(module, static_graph=True) if self.size > 1 else module

    def copy_from_leader(self, tensors: Iterable[Tensor]) -> None:
        if self.size > 1:
            for tensor in tensors:
                dist.broadcast(tensor, 0)

    def from_leader[Value](self, value: Value) -> Value:
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values)
        return values[0]

    def to_leader[Value](self, value: Value) -> list[Value]:
        """The leader gets the value of every process, in order. The others get an empty list."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size if self.is_leader else []
        dist.gather_object(value, values or None)
        return values


SINGLE_PROCESS = ProcessGroup()


@contextmanager
def joined_process_group(device: str) -> Iterator[ProcessGroup]:
    """Call before anything touches a GPU. Each process is shown only its own, so torch and ONNX Runtime agree on it."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield SINGLE_PROCESS
        return
    gpus = 0 if device == "cpu" else torch.cuda.device_count()
    if gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible[int(os.environ["LOCAL_RANK"]) % gpus]
    size_on_this_machine = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    # NCCL refuses processes that share a GPU.
    dist.init_process_group("cpu:gloo,cuda:nccl" if gpus >= size_on_this_machine else "gloo")
    try:
        yield ProcessGroup(dist.get_rank(), dist.get_world_size(), size_on_this_machine)
    finally:
        dist.destroy_process_group()
