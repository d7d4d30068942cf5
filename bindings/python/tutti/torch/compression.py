"""Compressed sums of CPU tensors, and a hook with which DDP compresses its gradients.

model.register_comm_hook(CompressionState("int8"), compression_hook)
"""

from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist

from . import _boxed, _glue

__all__ = ["CompressionState", "compressed_all_reduce", "compression_hook"]


def compressed_all_reduce(
    tensor: torch.Tensor,
    compression: str = "int8",
    *,
    average: bool = False,
    residual: torch.Tensor | None = None,
    group: dist.ProcessGroup | None = None,
) -> dist.Work:
    """Starts a sum, or an average, with `compression` in place of TUTTI_COMPRESSION.

    What this rank's rounding takes from the sum is added to `residual`, a float32 tensor with as many elements.
    """
    work: dist.Work = dist.Work.unbox(
        _glue.compressed_all_reduce(_boxed(group), tensor, average, compression, residual)
    )
    return work


@dataclass
class CompressionState:
    """What compression_hook keeps for one model. `group` is the one that DDP was given.

    With error feedback, what rounding took from a gradient is added to the next step's, so that it is late and not
    lost. That takes one float32 for each parameter.
    """

    compression: str = "int8"
    group: dist.ProcessGroup | None = None
    error_feedback: bool = True
    # By bucket: the addresses of its parameters, and their residual.
    _residuals: dict[int, tuple[list[int], torch.Tensor]] = field(default_factory=dict, init=False, repr=False)
    _overflowed: bool = field(default=False, init=False, repr=False)

    def _begin_step(self) -> None:
        # Loss scaling skips a step that overflowed, so nothing of it may reach the next.
        if self._overflowed:
            self._residuals.clear()
            self._overflowed = False

    def _residual_of(self, bucket: dist.GradBucket) -> torch.Tensor:
        # DDP regroups the parameters after its first step.
        parameters = [parameter.data_ptr() for parameter in bucket.parameters()]
        known = self._residuals.get(bucket.index())
        if known is None or known[0] != parameters:
            known = self._residuals[bucket.index()] = parameters, torch.zeros_like(bucket.buffer(), dtype=torch.float32)
        return known[1]


def compression_hook(state: CompressionState, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Averages a bucket of gradients, compressed on slow links. A sparse one travels as it is."""
    if bucket.index() == 0:
        state._begin_step()
    gradients = bucket.buffer()
    residual = None
    if gradients.is_sparse:
        work = dist.all_reduce(gradients, dist.ReduceOp.AVG, state.group, async_op=True)
    else:
        if state.error_feedback:
            residual = state._residual_of(bucket)
            gradients.add_(residual)
            residual.zero_()
        work = compressed_all_reduce(gradients, state.compression, average=True, residual=residual, group=state.group)

    def finish(done: Any) -> torch.Tensor:
        result: torch.Tensor = done.value()[0]
        if state.error_feedback and not result.sum(dtype=torch.float32).isfinite():
            state._overflowed = True
        return result

    future: torch.futures.Future[torch.Tensor] = work.get_future().then(finish)
    return future
