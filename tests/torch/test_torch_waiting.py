"""Timeouts that must not fire, signal handlers, and the hooks that report on calls."""

import os
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch_ranks import (
    SIZE,
    check_all_reduce,
    fork_ranks,
    init,
    meet_without_tutti,
    needs_torch,
    on_ranks,
    same,
    total,
    values,
)

import tutti.torch

pytestmark = pytest.mark.filterwarnings("ignore")

BRIEFLY = timedelta(seconds=1)


@on_ranks
def test_a_receive_that_nobody_waits_for_outlasts_the_timeout():
    rank, stop = dist.get_rank(), torch.empty(3)
    check_all_reduce()
    standing = dist.irecv(stop, rank ^ 1)
    watched = dist.irecv(torch.empty(3), rank ^ 1).get_future().then(lambda _: None)
    meet_without_tutti("posted")
    tutti.torch.set_timeout(BRIEFLY)
    for _ in range(8):
        time.sleep(0.2)
        assert not standing.is_completed()
        check_all_reduce()
    for _ in range(2):
        dist.send(values(rank, 3), rank ^ 1)
    standing.wait()
    watched.wait()
    same(stop, values(rank ^ 1, 3))


@pytest.mark.parametrize("way", ["work", "future", "wait_all"])
@on_ranks
def test_a_receive_times_out_once_it_is_waited_for(way):
    if dist.get_rank() == 0:
        tutti.torch.set_timeout(BRIEFLY / 2)
        work = dist.irecv(torch.empty(3), 2)
        with pytest.raises(dist.DistBackendError, match="waiting for rank 2"):
            waited = work if way == "work" else work.get_future()
            torch.futures.wait_all([waited]) if way == "wait_all" else waited.wait()
    meet_without_tutti("told")


@on_ranks
def test_the_timeout_of_one_call_is_not_that_of_the_others():
    rank, received = dist.get_rank(), torch.empty(3)
    waiter = threading.Thread(target=dist.recv, args=(received, rank ^ 1))
    waiter.start()
    time.sleep(2.5)
    meet_without_tutti("waited")
    time.sleep(0.4 * (rank == 3))
    dist.group.WORLD.monitored_barrier(2 * BRIEFLY)
    dist.send(values(rank, 3), rank ^ 1)
    waiter.join()
    same(received, values(rank ^ 1, 3))


@pytest.mark.short
@on_ranks
def test_a_thousand_years_are_a_long_time():
    ages = timedelta(days=365_000)
    tutti.torch.set_timeout(ages)
    time.sleep(0.15 * (dist.get_rank() == 1))
    tensor = values(dist.get_rank(), 3)
    assert dist.all_reduce(tensor, async_op=True).wait(ages)
    same(tensor, total(3))
    time.sleep(0.15 * (dist.get_rank() == 2))
    dist.group.WORLD.monitored_barrier(ages)


@pytest.mark.parametrize("layout", ["contiguous", "strided"])
@pytest.mark.parametrize("action", [dist.barrier, dist.destroy_process_group])
@on_ranks
def test_a_signal_handler_may_use_the_group_while_a_call_is_blocked(action, layout):
    rank, handled = dist.get_rank(), []
    tensor = values(rank, 5, 2)[:, 0]
    tensor = tensor.clone() if layout == "contiguous" else tensor
    signal.signal(signal.SIGTERM, lambda *_: handled.append(action()))
    meet_without_tutti("ready")
    if rank == 0:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM)).start()
    else:
        time.sleep(1)  # longer than the grace of a pending call
    dist.all_reduce(tensor)
    same(tensor, total(5, 2)[:, 0])
    if rank != 0:
        handled.append(action())
    assert len(handled) == 1


@pytest.mark.short
@on_ranks
def test_an_error_in_a_subgroup_gives_its_description_and_the_ranks_of_the_job():
    group = dist.new_group([1, 2], group_desc="expert_parallel", timeout=BRIEFLY / 2)
    if dist.get_rank() == 1:
        with pytest.raises(dist.DistBackendError, match=r'group "expert_parallel".*waiting for rank 2') as caught:
            dist.barrier(group)
        assert "TUTTI_TIMEOUT" not in str(caught.value)
        assert tutti.torch.ranks_at_fault(group) == [1]
    meet_without_tutti("told")


@on_ranks
def test_a_subgroup_made_under_other_settings_has_those():
    os.environ["TUTTI_ALGORITHM"] = "no_such_algorithm"
    with pytest.raises(ValueError, match="no_such_algorithm"):
        dist.new_group()


@on_ranks
def test_a_setting_that_only_one_rank_changes_before_a_subgroup_is_a_mismatch():
    if dist.get_rank() == 2:
        os.environ["TUTTI_COMPRESSION"] = "int8"
    told = r"has changed a TUTTI_\* setting" if dist.get_rank() == 2 else "the ranks disagree"
    with pytest.raises(dist.DistBackendError, match=told):
        dist.all_reduce(torch.ones(4), group=dist.new_group())
    meet_without_tutti("told")


@on_ranks
def test_a_work_knows_its_number_and_its_duration():
    world = dist.group.WORLD
    world._enable_collectives_timing()
    works = [dist.barrier(async_op=True) for _ in range(2)]
    dist.barrier()
    time.sleep(0.5)
    assert all(work.wait() for work in works)
    assert all(work._get_duration() > 0 for work in works)
    start = time.monotonic()
    work = dist.barrier(async_op=True)
    dist.barrier()
    time.sleep(0.5)
    assert work.wait() and work._get_duration() < 1000 * (time.monotonic() - start) - 250
    counter = world if torch.__version__ >= "2.14" else world._get_backend(torch.device("cpu"))  # 2.7 does not ask it
    assert counter._get_sequence_number_for_group() == 5


@needs_torch("2.9", "merge_remote_group")
def test_two_jobs_merge():
    def body(rank, store):
        init(rank % 2, dist.PrefixStore(f"job {rank // 2}", store), size=2)
        merged = dist.group.WORLD.merge_remote_group(
            dist.PrefixStore("both", store), SIZE, timedelta(seconds=60), "both"
        )
        assert merged.size() == SIZE
        check_all_reduce(merged, rank=rank)

    fork_ranks(body)
