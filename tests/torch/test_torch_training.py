"""Torch's parallel training on four ranks, against the same training in one process."""

import contextlib
import copy

import pytest
import torch
import torch._dynamo  # the optimizers import it, and here that is paid once and not by every rank
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch_ranks import RANKS, SIZE, needs_torch, on_ranks, same, total, values

import tutti.torch

pytestmark = pytest.mark.filterwarnings("ignore")

STEPS = 4
WIDTH = 8


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in RANKS))


def batch(step, rank):
    return torch.randn(4, WIDTH, generator=torch.Generator().manual_seed(step * SIZE + rank))


def own_loss(model, step):
    return model(batch(step, dist.get_rank())).float().square().mean()


def mean_loss(model, step, ranks=RANKS):
    return sum(model(batch(step, rank)).square().mean() for rank in ranks) / SIZE


def train(model, loss=own_loss, steps=STEPS, optimizer=None):
    """The parameters after training, each in one piece."""
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.5)
    for step in range(steps):
        optimizer.zero_grad()
        loss(model, step).backward()
        optimizer.step()
    return [p.full_tensor() if isinstance(p, DTensor) else p for p in model.parameters()]


def ddp(model, **options):
    return DistributedDataParallel(model, bucket_cap_mb=0.0002, **options)


def fsdp(model, shape=(SIZE,), **options):
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard")[-len(shape) :])
    for module in (*model, model):
        fully_shard(module, mesh=mesh, **options)
    return model


@pytest.mark.short
@pytest.mark.parametrize("option", [None, "gradient_as_bucket_view", "static_graph"])
@on_ranks
def test_ddp(option):
    assert_close(train(ddp(mlp(), **({option: True} if option else {}))), train(mlp(), mean_loss))


@on_ranks
def test_ddp_with_unused_parameters():
    class Branches(nn.ModuleList):
        def forward(self, step, rank):
            return self[(step + rank) % 3](batch(step, rank)).square().mean()

    found = train(ddp(Branches(mlp()), find_unused_parameters=True), lambda model, step: model(step, dist.get_rank()))
    assert_close(found, train(Branches(mlp()), lambda model, step: sum(model(step, r) for r in RANKS) / SIZE))


@on_ranks
def test_ddp_no_sync():
    model, reference = ddp(mlp()), mlp()
    for step in range(3):
        with model.no_sync() if step < 2 else contextlib.nullcontext():
            own_loss(model, step).backward()
        mean_loss(reference, step).backward()
    assert_close([p.grad for p in model.parameters()], [p.grad for p in reference.parameters()])


@on_ranks
def test_ddp_join_with_uneven_inputs():
    with (model := ddp(mlp())).join():
        found = train(model, steps=dist.get_rank() + 1)
    assert_close(found, train(mlp(), lambda model, step: mean_loss(model, step, RANKS[step:])))


@pytest.mark.short
@on_ranks
def test_ddp_with_sparse_gradients():
    def embedding():
        torch.manual_seed(0)
        return nn.Sequential(nn.Embedding(100, WIDTH, sparse=True), nn.Linear(WIDTH, 2))

    def loss(model, step, rank):
        return model(values(step + rank, 5, dtype=torch.int64)).square().mean()

    found = train(ddp(embedding()), lambda model, step: loss(model, step, dist.get_rank()))
    assert_close(found, train(embedding(), lambda model, step: sum(loss(model, step, r) for r in RANKS) / SIZE))


@on_ranks
def test_ddp_fp16_hook():
    (model := ddp(mlp())).register_comm_hook(None, default_hooks.fp16_compress_hook)
    assert_close(train(model), train(mlp(), mean_loss), atol=2e-4, rtol=0)


@pytest.mark.short
@on_ranks
def test_ddp_power_sgd_hook():
    # At full rank the approximation is exact, yet it takes the path on which callbacks block on further calls.
    state = powerSGD_hook.PowerSGDState(None, WIDTH, start_powerSGD_iter=2, min_compression_rate=0.1)
    (model := ddp(mlp())).register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    assert_close(train(model, steps=6), train(mlp(), mean_loss, steps=6), atol=1e-3, rtol=0)
    assert len(state.p_memory_dict) > 1


@on_ranks
def test_zero_redundancy_optimizer():
    model, reference = ddp(mlp()), mlp()
    sharded = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1, momentum=0.9)
    whole = torch.optim.SGD(reference.parameters(), lr=0.1, momentum=0.9)
    assert_close(train(model, optimizer=sharded), train(reference, mean_loss, optimizer=whole))
    sharded.consolidate_state_dict()
    if dist.get_rank() == 0:
        assert_close(sharded.state_dict()["state"], whole.state_dict()["state"])


@pytest.mark.short
@pytest.mark.parametrize(
    "shape", [(4,), pytest.param((2, 2), marks=needs_torch("2.8", "HSDP on CPUs"))], ids=["fsdp", "hsdp"]
)
@on_ranks
def test_fsdp(shape):
    assert_close(train(fsdp(mlp(), shape)), train(mlp(), mean_loss))


@on_ranks
def test_fsdp_in_bfloat16():
    model = fsdp(mlp(), mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.bfloat16))
    assert_close(train(model), train(mlp(), mean_loss), atol=2e-3, rtol=0)


@on_ranks
def test_fsdp_divide_factor():
    for module in (*(model := fsdp(mlp())), model):
        module.set_reduce_scatter_divide_factor(8.0)
    assert_close(train(model), train(mlp(), lambda model, step: mean_loss(model, step) / 2))


@pytest.mark.short
@pytest.mark.parametrize("wrap", [ddp, pytest.param(fsdp, marks=needs_torch("2.8", "FSDP's allocator hook"))])
@on_ranks
def test_share_buffers(wrap):
    tutti.torch.share_buffers(model := wrap(mlp()))
    shared = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            if function.__name__ in ("all_gather_single", "all_gather_into_tensor"):
                shared.append(tutti.torch.is_shared(arguments[0]))
            return function(*arguments, **(options or {}))

    def watch_bucket(state, bucket):
        shared.append(tutti.torch.is_shared(bucket.buffer()))
        return default_hooks.allreduce_hook(state, bucket)

    if wrap is ddp:
        model.register_comm_hook(None, watch_bucket)
    parameters = train(model)
    with Watch():
        own_loss(model, 0)
    assert shared[-1]
    assert_close(parameters, train(mlp(), mean_loss))


@on_ranks
def test_dtensor_redistributes():
    mesh, whole = init_device_mesh("cpu", (2, 2)), values(0, 7, 9)
    tensor = distribute_tensor(whole if dist.get_rank() == 0 else torch.zeros(7, 9), mesh, [Shard(0), Shard(1)])
    for placements in ([Shard(1), Shard(0)], [Replicate(), Shard(1)], [Shard(0), Shard(0)]):
        tensor = tensor.redistribute(mesh, placements)
        same(tensor.full_tensor(), whole)
    partial = DTensor.from_local(values(dist.get_rank(), 8, 6), mesh, [Partial(), Partial()])
    same(partial.redistribute(mesh, [Shard(0), Replicate()]).full_tensor(), total(8, 6))


@on_ranks
def test_tensor_parallelism():
    model, mesh = mlp(), init_device_mesh("cpu", (SIZE,))
    for layer in RANKS:  # one at a time, since torch 2.7 misreads a path such as "0.0"
        parallelize_module(model[layer][0], mesh, RowwiseParallel() if layer % 2 else ColwiseParallel())
    assert_close(train(model, mean_loss), train(mlp(), mean_loss))


@pytest.mark.parametrize("schedule", [ScheduleGPipe, Schedule1F1B])
@on_ranks
def test_pipelines(schedule):
    rank, reference = dist.get_rank(), mlp()
    layer = copy.deepcopy(reference[rank])
    pipeline = schedule(PipelineStage(layer, rank, SIZE, torch.device("cpu")), 8, nn.functional.mse_loss)
    for step in range(2):
        inputs, target = torch.cat([batch(step, r) for r in RANKS]), values(step, 16, WIDTH) / 100
        layer.zero_grad()
        reference.zero_grad()
        pipeline.step(*([inputs] if rank == 0 else []), target=target if rank == SIZE - 1 else None)
        nn.functional.mse_loss(reference(inputs), target).backward()
        assert_close([p.grad for p in layer.parameters()], [p.grad for p in reference[rank].parameters()])


@on_ranks
def test_experts_with_uneven_and_zero_splits():
    rank, experts = dist.get_rank(), mlp()
    routes = [[2, 0, 2, 0], [0, 0, 0, 0], [1, 0, 0, 3], [0, 0, 4, 0]]  # rank 1 sends nothing and gets nothing
    arriving = [routes[source][rank] for source in RANKS]
    tokens = batch(0, rank)[: sum(routes[rank])].requires_grad_()

    def exchange(tensor, incoming, outgoing):
        return functional.all_to_all_single_autograd(tensor, incoming, outgoing, dist.group.WORLD)

    found = exchange(experts[rank](exchange(tokens, arriving, routes[rank])), routes[rank], arriving)
    expected = torch.cat([expert(part) for expert, part in zip(experts, tokens.split(routes[rank]), strict=True)])
    assert_close(functional.wait_tensor(found.detach()), expected.detach())
    assert_close(*(torch.autograd.grad(output.square().sum(), tokens) for output in (found, expected)))


@on_ranks
def test_ulysses_attention():
    rank = dist.get_rank()
    whole = [values(seed, SIZE * 2, SIZE * 3, 4) / 100 for seed in range(3)]  # heads, positions, features

    def reshard(tensor, split, join):
        parts = list(tensor.chunk(SIZE, split))
        dist.all_to_all(outputs := [torch.empty(part.shape) for part in parts], parts)
        return torch.cat(outputs, join)

    by_heads = [reshard(tensor.chunk(SIZE, 1)[rank], 0, 1) for tensor in whole]
    attention = nn.functional.scaled_dot_product_attention
    assert_close(reshard(attention(*by_heads), 1, 0), attention(*whole).chunk(SIZE, 1)[rank])


@pytest.mark.parametrize("compiler", [None, "aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
@on_ranks
def test_functional_collectives(compiler):
    rank, group = dist.get_rank(), dist.group.WORLD

    def calls(tensor):
        results = [
            functional.all_reduce(tensor, "avg", group),
            functional.all_gather_tensor(tensor, 0, group),
            functional.reduce_scatter_tensor(tensor, "sum", 0, group),
            functional.all_to_all_single(tensor, None, None, group),
            functional.broadcast(tensor, 1, group),
            functional.all_reduce_coalesced([tensor, tensor], "max", group)[1],
        ]
        return [result + 1 for result in results]

    inputs = torch.stack([values(r, SIZE, 2) for r in RANKS])
    expected = [inputs.mean(0), inputs.flatten(0, 1), inputs.sum(0)[rank : rank + 1], inputs[:, rank], inputs[1]]
    run = torch.compile(calls, backend=compiler, fullgraph=True) if compiler else calls
    same(run(values(rank, SIZE, 2)), [each + 1 for each in (*expected, inputs.amax(0))])


@pytest.mark.parametrize("asynchronous", [False, True])
@on_ranks
def test_checkpoints(tmp_path, asynchronous):
    expected = train(model := fsdp(mlp()))
    if asynchronous:
        saving = checkpoint.async_save(model.state_dict(), checkpoint_id=tmp_path, process_group=dist.new_group())
        train(model)
        saving.result()
    else:
        checkpoint.save(model.state_dict(), checkpoint_id=tmp_path)
    resharded = fsdp(mlp(), (2, 2))
    checkpoint.load(resharded.state_dict(), checkpoint_id=tmp_path)
    same(train(resharded, steps=0), expected)
