"""Collective operations between the processes that torchrun starts.

Rank 0 plans the stages, writes files and prints; the other ranks train the stages that it broadcasts. torch is
imported inside the functions, so that a single process can train SMT or retrieval without it.
"""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

# The other ranks block while rank 0 loads the data or completes a stage alone.
_PROCESS_GROUP_TIMEOUT = timedelta(hours=6)


@dataclass(frozen=True)
class DistributedContext:
    """This process's rank in the default process group. With `world_size` 1, no method communicates."""

    rank: int = 0
    world_size: int = 1
    reduction_device: "torch.device | str" = "cpu"  # where `all_reduce_sum` and `barrier` allocate their tensor

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def broadcast_object(self, value: Any = None) -> Any:
        """Return rank 0's `value` on every rank."""
        if self.world_size == 1:
            return value
        import torch

        objects = [value]
        torch.distributed.broadcast_object_list(objects, device=torch.device("cpu"))
        return objects[0]

    def wrap_module(self, module: "torch.nn.Module") -> "torch.nn.Module":
        """Wrap `module` in DistributedDataParallel, which copies rank 0's state and averages gradients over ranks."""
        if self.world_size == 1:
            return module
        import torch

        # DistributedDataParallel requires a sparse gradient from a sparse embedding, but tied weights get a dense one.
        for submodule in module.modules():
            if isinstance(submodule, torch.nn.Embedding):
                submodule.sparse = False
        # `find_unused_parameters` also disables the reordering of buckets after the first step. Reordering changes the
        # summation order, so a resumed run would not reproduce an uninterrupted one.
        return torch.nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    def all_reduce_sum(self, *values: float) -> list[float]:
        """Return the sum of each of `values` over all ranks."""
        if self.world_size == 1:
            return list(values)
        import torch

        totals = torch.tensor(values, dtype=torch.float64, device=self.reduction_device)
        torch.distributed.all_reduce(totals)
        return totals.tolist()

    def barrier(self) -> None:
        self.all_reduce_sum(0)  # torch.distributed.barrier would select a GPU implicitly


@contextlib.contextmanager
def join_process_group(device: str) -> Iterator[DistributedContext]:
    """Yield this process's context. Under torchrun, initialise the default process group unless it already exists."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield DistributedContext()
        return
    import torch
    from torch import distributed

    owns_process_group = not distributed.is_initialized()
    if owns_process_group:
        use_gpu = device != "cpu" and torch.cuda.is_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if use_gpu else "gloo", timeout=_PROCESS_GROUP_TIMEOUT)
    try:
        yield DistributedContext(distributed.get_rank(), distributed.get_world_size())
    finally:
        if owns_process_group:
            distributed.destroy_process_group()
