"""The hook that compresses DDP's gradients. A profile makes the links within this host slow, so that it pays there."""

import copy
import json

import pytest
import torch
import torch.distributed as dist
from torch_ranks import RANKS, SIZE, on_ranks, same

from tutti.torch.compression import CompressionState, compressed_all_reduce, compression_hook

WIDTH = 1 << 15


@pytest.fixture(autouse=True)
def slow_links(tmp_path, monkeypatch):
    profile = tmp_path / "profile.json"
    profile.write_text(json.dumps({"version": 1, "within_host": {"latency": "1us", "bandwidth": "1Gb/s"}}))
    monkeypatch.setenv("TUTTI_PROFILE", str(profile))


def normal(rank):
    return torch.randn(2, WIDTH, generator=torch.Generator().manual_seed(rank))


def error(found, exact):
    return float((found - exact).norm() / exact.norm())


class TwoLayers(torch.nn.Module):
    """Its gradients are its input. DDP puts them in one bucket, and after the first step in another order."""

    def __init__(self):
        super().__init__()
        self.rows = torch.nn.ParameterList(torch.zeros(WIDTH) for _ in range(2))

    def forward(self, given):
        return self.rows[0] @ given[0] + self.rows[1] @ given[1]


def with_hook(**options):
    model = torch.nn.parallel.DistributedDataParallel(TwoLayers())
    model.register_comm_hook(CompressionState(**options), compression_hook)
    return model


def gradients_of(model, given):
    model.zero_grad()
    model(given).backward()
    return torch.stack([row.grad for row in model.parameters()])


@on_ranks
def test_error_feedback_keeps_the_rounding_from_adding_up():
    exact, steps = sum(map(normal, RANKS)) / SIZE, 20
    errors = {}
    for feedback in (False, True):
        model = with_hook(error_feedback=feedback)
        mean = sum(gradients_of(model, normal(dist.get_rank())) for _ in range(steps)) / steps
        errors[feedback] = error(mean, exact)
        dist.broadcast(of_rank_0 := copy.deepcopy(mean), 0)
        same(mean, of_rank_0)
    assert 5e-3 < errors[False] < 1e-2
    assert errors[True] < errors[False] / 8


@on_ranks
def test_an_overflow_reaches_every_rank_and_not_the_next_step():
    model, own = with_hook(), normal(dist.get_rank())
    for _ in range(2):
        gradients_of(model, own)
    overflowing = own * 1e30
    overflowing[0, 5] = torch.inf if dist.get_rank() == 1 else 0
    assert gradients_of(model, overflowing)[0, 5] == torch.inf
    assert error(gradients_of(model, own), sum(map(normal, RANKS)) / SIZE) < 1e-2


class WideAndDeep(torch.nn.Module):
    """DDP gives the sparse gradient a bucket of its own, which comes first."""

    def __init__(self):
        super().__init__()
        self.deep = TwoLayers()
        self.wide = torch.nn.Embedding(10, 1, sparse=True)

    def forward(self, given, weight):
        return self.deep(given) + weight * self.wide(torch.tensor([1])).sum()


@on_ranks
def test_an_overflow_in_or_beside_a_sparse_bucket_does_not_reach_the_next_step():
    model, own = torch.nn.parallel.DistributedDataParallel(WideAndDeep()), normal(dist.get_rank())
    model.register_comm_hook(CompressionState(), compression_hook)
    overflowing = own * 1e30
    overflowing[0, 5] = torch.inf
    for bad in ((overflowing, 1), (own * 1e30, torch.inf)):
        for arguments in ((own, 1), (own, 1), bad, (own, 1)):
            model.zero_grad()
            model(*arguments).backward()
        found = torch.stack([row.grad for row in model.module.deep.rows])
        assert error(found, sum(map(normal, RANKS)) / SIZE) < 1e-2


@on_ranks
def test_one_call_or_one_group_is_compressed(monkeypatch):
    exact = sum(map(normal, RANKS))
    compressed_all_reduce((strided := normal(dist.get_rank()).t().contiguous().t()), "bf16").wait()
    assert 1e-3 < error(strided, exact) < 3e-3
    with pytest.raises(ValueError, match="none, bf16, fp8, int8"):
        compressed_all_reduce(strided, "int4")
    with pytest.raises(ValueError, match="float32"):
        compressed_all_reduce(strided, residual=strided.double())

    monkeypatch.setenv("TUTTI_COMPRESSION", "int8")
    for group, least, most in ((dist.new_group(), 5e-3, 1e-2), (None, 0, 1e-6)):
        dist.all_reduce(tensor := normal(dist.get_rank()), group=group)
        assert least <= error(tensor, exact) < most
