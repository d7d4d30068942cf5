"""Asynchronous calls: Works, futures, order, and sends and receives."""

import gc
import itertools
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import _coalescing_manager
from torch_ranks import RANKS, SIZE, check_all_reduce, meet_without_tutti, on_ranks, same, total, values

pytestmark = [pytest.mark.short, pytest.mark.filterwarnings("ignore")]


def async_calls(rank):
    """Functions that start a call each, with the tensors that its future should hold."""
    own, whole = values(rank, 3), values(rank, SIZE, 3)
    everyone = [values(r, 3) for r in RANKS]
    mine = [values(r, SIZE, 3)[rank] for r in RANKS]

    def start(function, *arguments):
        return lambda: function(*arguments, async_op=True)

    def blanks():
        return [torch.empty(3) for _ in RANKS]

    return [
        (start(dist.barrier, dist.group.WORLD), []),
        (start(dist.broadcast, own.clone(), 1), [everyone[1]]),
        (start(dist.all_reduce, own.clone()), [total(3)]),
        (start(dist.reduce, own.clone(), 1), [total(3) if rank == 1 else own]),
        (start(dist.all_gather, blanks(), own), everyone),
        (start(dist.all_gather_into_tensor, torch.empty(SIZE, 3), own), [torch.stack(everyone)]),
        (start(dist.gather, own, blanks() if rank == 1 else None, 1), everyone if rank == 1 else []),
        (start(dist.scatter, torch.empty(3), everyone if rank == 1 else None, 1), [own]),
        (start(dist.reduce_scatter, torch.empty(3), list(whole)), [sum(mine)]),
        (start(dist.reduce_scatter_tensor, torch.empty(3), whole), [sum(mine)]),
        (start(dist.all_to_all, blanks(), list(whole)), mine),
        (start(dist.all_to_all_single, torch.empty(SIZE, 3), whole), [torch.stack(mine)]),
        (lambda: dist.isend(own, rank ^ 1), [own]),
        (lambda: dist.irecv(torch.empty(3), rank ^ 1), [everyone[rank ^ 1]]),
    ]


def by_future(work):
    return work.get_future().wait()


def by_callback(work):
    return work.get_future().then(lambda future: future.value()).wait()


def by_waiting(work):
    assert work.wait()
    assert work.get_future().done()
    return work.get_future().value()


def by_polling(work):
    while not work.is_completed():
        time.sleep(0.001)
    return work.result()


@pytest.mark.parametrize("finish", [by_future, by_callback, by_waiting, by_polling])
@on_ranks
def test_every_work_completes_with_its_result(finish):
    for start, expected in async_calls(dist.get_rank()):
        same(finish(work := start()), expected)
        assert work.is_completed()

    started = [(start(), expected) for start, expected in async_calls(dist.get_rank())]
    for work, expected in reversed(started):
        same(finish(work), expected)


@on_ranks
def test_a_work_is_not_complete_before_its_peers_have_called():
    rank = dist.get_rank()
    if rank == 0:
        works = [dist.all_reduce(torch.ones(2), async_op=True), dist.irecv(torch.empty(2), 1)]
        works.append(dist.all_gather([torch.empty(2) for _ in RANKS], torch.ones(2), async_op=True))
        for work in works:
            assert not work.is_completed()
            with pytest.raises(dist.DistBackendError, match="timed out after 20 ms"):
                work.wait(timedelta(milliseconds=20))
            assert not work.get_future().done()
    meet_without_tutti("looked")
    if rank == 0:
        same([by_waiting(work)[0] for work in works], [torch.full((2,), n) for n in (4.0, 1.0, 1.0)])
        return
    if rank == 1:
        dist.send(torch.ones(2), 0)
    dist.all_reduce(torch.ones(2))
    dist.all_gather([torch.empty(2) for _ in RANKS], torch.ones(2))


@on_ranks
def test_waiting_releases_the_gil():
    for round_, wait in enumerate([dist.barrier, lambda: dist.barrier(async_op=True).wait()]):
        others_may_go = threading.Timer(0.05, meet_without_tutti, [f"go {round_}"])
        others_may_go.start()
        if dist.get_rank() != 0:
            others_may_go.join()
        wait()
        others_may_go.join()
    check_all_reduce()


@pytest.mark.parametrize("strided", [False, True])
@on_ranks
def test_calls_on_one_tensor_take_effect_in_order(strided):
    rank = dist.get_rank()
    matrix = values(rank, 40_000, 2 if strided else 1)
    tensor, outputs = matrix[:, 0], [torch.empty(40_000) for _ in RANKS]
    for _ in range(3):
        dist.all_reduce(tensor, async_op=True)
    dist.all_gather(outputs, tensor, async_op=True)
    dist.reduce(outputs[0], 1, async_op=True)
    dist.broadcast(outputs[0], 1)
    expected = total(*matrix.shape)[:, 0] * SIZE**2
    same([tensor, *outputs], [expected, expected * SIZE, expected, expected, expected])


@on_ranks
def test_tensors_outlive_a_dropped_work():
    rank, n = dist.get_rank(), 300_000
    if rank == 0:
        dist.all_reduce(values(0, n), async_op=True)
        dist.isend(values(0, n), 1)
        gc.collect()
        litter = [torch.zeros(n) for _ in range(8)]
    meet_without_tutti("dropped")
    if rank != 0:
        dist.all_reduce(tensor := values(rank, n))
        same(tensor, total(n))
    if rank == 1:
        dist.recv(tensor, 0)
        same(tensor, values(0, n))
    dist.barrier()
    assert rank != 0 or not any(each.any() for each in litter)


@on_ranks
def test_calls_made_by_callbacks_have_one_order_on_all_ranks():
    rank = dist.get_rank()

    def reduce_again(future):
        time.sleep(0.002 * (rank == 1))
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()

    futures = []
    for index in range(12):
        future = dist.all_reduce(values(rank, 5) + index, async_op=True).get_future()
        time.sleep(0.005 * (index % SIZE == rank))
        futures.append(future.then(reduce_again).then(reduce_again))
    same([future.wait()[0] for future in futures], [(total(5) + SIZE * index) * SIZE**2 for index in range(12)])


@on_ranks
def test_a_callback_may_wait_for_a_later_call_and_for_a_receive():
    rank = dist.get_rank()
    first = dist.barrier(async_op=True)
    later = dist.all_reduce(values(rank, 3), async_op=True)

    def collect(_):
        later.wait()
        dist.isend(later.result()[0], rank ^ 1)
        return dist.irecv(torch.empty(3), rank ^ 1).get_future().wait()

    same(first.get_future().then(collect).wait(), [total(3)])


@on_ranks
def test_tags_and_any_source():
    rank = dist.get_rank()
    sends = [dist.isend(values(tag, 3), rank ^ 1, tag=tag) for tag in (1, 2, 2**31 - 1)]
    for tag in (2**31 - 1, 1, 2):
        dist.recv(tensor := torch.empty(3), rank ^ 1, tag=tag)
        same(tensor, values(tag, 3))
    assert all(send.wait() for send in sends)

    if rank != 0:
        dist.send(values(rank, 3), 0, tag=5)
        return
    found = {dist.recv(tensor := torch.empty(3), tag=5): tensor for _ in range(SIZE - 1)}
    same(found, {source: values(source, 3) for source in (1, 2, 3)})


@on_ranks
def test_batches_to_every_rank_and_to_oneself():
    rank, n = dist.get_rank(), 500_000
    for receives_first in (False, True):
        outputs = [torch.empty(n) for _ in RANKS]
        sends = [dist.P2POp(dist.isend, values(rank, n) + peer, peer) for peer in RANKS]
        receives = [dist.P2POp(dist.irecv, outputs[peer], peer) for peer in RANKS]
        for work in dist.batch_isend_irecv(receives + sends if receives_first else sends + receives):
            work.wait()
        same(outputs, [values(peer, n) + rank for peer in RANKS])


@on_ranks
def test_coalesced_sends_and_receives_share_one_future():
    rank = dist.get_rank()
    with _coalescing_manager(device=torch.device("cpu"), async_ops=True) as manager:
        dist.irecv(torch.empty(3), rank ^ 1)
        dist.isend(values(rank, 3), rank ^ 1)
    same([by_future(work) for work in manager.works], [[values(rank ^ 1, 3), values(rank, 3)]])


@on_ranks
def test_groups_may_be_called_in_different_orders_and_from_threads():
    rank, groups = dist.get_rank(), [dist.new_group() for _ in range(3)]
    order = list(itertools.permutations(groups))[rank]
    works = [dist.all_gather([torch.empty(2) for _ in RANKS], values(rank, 2), group, True) for group in order]
    same([by_waiting(work) for work in works], [[values(r, 2) for r in RANKS]] * 3)

    passed = []

    def check_often(group):
        passed.extend(check_all_reduce(group) for _ in range(20))

    threads = [threading.Thread(target=check_often, args=(group,)) for group in order]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(passed) == 60
