"""tutti.torch.all_reduce, which must do what torch.distributed.all_reduce does."""

import gc
import os
import signal
import threading
import time
import weakref

import pytest
import torch
import torch._dynamo  # here that is paid once, and not by every rank
import torch.distributed as dist
from torch.distributed.distributed_c10d import _coalescing_manager
from torch.utils._python_dispatch import TorchDispatchMode
from torch_ranks import RANKS, SIZE, meet_without_tutti, on_ranks, same, total, values

from tutti.torch import all_reduce

pytestmark = pytest.mark.filterwarnings("ignore")


def outcome(function, tensor, *arguments):
    try:
        function(tensor, *arguments)
    except (ValueError, TypeError, RuntimeError) as error:
        return type(error), str(error).split("\n")[0]  # later lines may hold addresses
    return tensor._version, tensor.detach().to_dense().resolve_conj().resolve_neg().tolist()


def freed(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.short
@on_ranks
def test_it_gives_the_values_and_the_errors_of_torchs_own():
    rank = dist.get_rank()
    types = [torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64, torch.float8_e4m3fnuz]
    tensors = [lambda dtype=dtype: (values(rank, 2, 3) % 3).to(dtype) for dtype in types] + [
        lambda: values(rank, 0),
        lambda: values(rank),
        lambda: values(rank, 4, 2)[:, 0],
        lambda: values(rank, 4, 2).t(),
        lambda: values(rank, 6)[2:],
        lambda: values(rank, 3)._neg_view(),
        lambda: values(rank, 1).expand(3),
        lambda: values(rank, 3).to_sparse(),
        lambda: torch.nn.Parameter(values(rank, 3)),
        lambda: freed(values(rank, 3)),
        lambda: [1.0],
    ]
    ops = [getattr(dist.ReduceOp, name) for name in ("SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR")]
    for op in [*ops, dist.ReduceOp(dist.ReduceOp.MAX), dist._make_nccl_premul_sum(2.0), None]:
        for index, make in enumerate(tensors):
            assert outcome(all_reduce, make(), op) == outcome(dist.all_reduce, make(), op), (op, index)


@pytest.mark.short
@on_ranks
def test_it_goes_past_torch_only_where_nothing_else_takes_an_interest():
    rank, through_torch, original = dist.get_rank(), [], dist.all_reduce
    dist.all_reduce = lambda *arguments, **named: through_torch.append(original(*arguments, **named))

    def goes_through_torch(group=None):
        through_torch.clear()
        all_reduce(tensor := values(rank, 100_000), group=group)
        same(tensor, total(100_000))
        return bool(through_torch)

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, _types, arguments=(), named=None):
            return function(*arguments, **(named or {}))

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    assert not goes_through_torch() and not goes_through_torch(dist.new_group())
    assert goes_through_torch(dist.new_group(backend="gloo"))
    assert goes_through_torch(dist.new_group(backend="cpu:gloo,cuda:tutti"))
    with torch.inference_mode():
        assert not goes_through_torch()
    for interested in (Watching(), torch.autograd.profiler.profile()):
        with interested:
            assert goes_through_torch()


@on_ranks
def test_it_follows_groups_as_they_come_and_go():
    rank = dist.get_rank()
    for members in ([0, 1], [1, 2, 3], [0, 3], [0, 1]):
        group = dist.new_group(members)
        all_reduce(tensor := values(rank, 5), group=group)
        same(tensor, total(5, ranks=members if rank in members else [rank]))
        if rank in members:
            dist.destroy_process_group(group)
            with pytest.raises(dist.DistBackendError, match="has been destroyed"):
                all_reduce(tensor, group=group)
            dropped, group = weakref.ref(group), None
            gc.collect()
            assert dropped() is None
    dist.destroy_process_group()
    with pytest.raises(ValueError, match="has not been initialized"):
        all_reduce(tensor)


@on_ranks
def test_it_keeps_its_place_among_pending_calls_and_callbacks():
    rank = dist.get_rank()
    for late in RANKS:
        a, b, c = (values(rank, 5) * 10**n for n in range(3))
        time.sleep(0.01 * (rank == late))
        dist.all_reduce(a, async_op=True).get_future().then(lambda _, b=b: all_reduce(b))
        all_reduce(c)
        all_reduce(a)
        same([a, b, c], [total(5) * SIZE, total(5) * 10, total(5) * 100])

    with _coalescing_manager():
        dist.all_reduce(tensor := values(rank, 5))
        all_reduce(other := values(rank, 6))
    same([tensor, other], [total(5), total(6)])


@on_ranks
def test_it_names_ranks_that_disagree():
    meet_without_tutti("started")
    with pytest.raises(dist.DistBackendError, match=r"rank 2 +all_reduce\(count=4"):
        all_reduce(torch.ones(4 if dist.get_rank() == 2 else 3))
    meet_without_tutti("told")


@on_ranks
def test_it_lets_other_threads_run_and_sees_ctrl_c():
    meet_without_tutti("started")
    if dist.get_rank() == 0:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            all_reduce(torch.ones(3))
    meet_without_tutti("stopped")


@pytest.mark.parametrize("compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
@on_ranks
def test_it_compiles_into_one_graph(compiler):
    rank, pair = dist.get_rank(), dist.new_subgroups(2)[0]

    def layer(given):
        doubled = given * 2
        all_reduce(doubled)
        all_reduce(given, op=dist.ReduceOp.MAX, group=pair)
        return doubled + 1

    compiled = torch.compile(layer, backend=compiler, fullgraph=True)
    for _ in range(2):
        same(compiled(tensor := values(rank, 5)), total(5) * 2 + 1)
        same(tensor, torch.maximum(values(rank, 5), values(rank ^ 1, 5)))
