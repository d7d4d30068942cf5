"""What torch's flight recorder and profiler show of Tutti's calls, and a group's ledger and stragglers."""

import contextlib
import importlib.util
import os
import pickle
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch_gpu import gpu, on_gpus
from torch_ranks import SIZE, check_all_reduce, meet_without_tutti, needs_torch, on_ranks, values

import tutti.torch

pytestmark = pytest.mark.filterwarnings("ignore")
needs_recorder = needs_torch("2.14", "a flight recorder that is open to other backends")
needs_extension = pytest.mark.skipif(
    not importlib.util.find_spec("tutti._core"), reason="the extension is built for another Python"
)
RECORDED_BY_TORCH = hasattr(dist.distributed_c10d, "_maybe_attach_flight_recorder")


def recorded(stacks=False):
    which = {"backend": "tutti"} if RECORDED_BY_TORCH else {}
    return pickle.loads(torch._C._distributed_c10d._dump_fr_trace(includeStackTraces=stacks, **which))


def dump_by_default(folder, stacks=False):
    del os.environ["TORCH_FR_DUMP_ON_TIMEOUT"]
    os.environ.update(TORCH_FR_DUMP_TEMP_FILE=f"{folder}/rank_", TORCH_INCLUDE_STACK_TRACE=str(int(stacks)))


def states(dump):
    """Whether each call has succeeded. Torch 2.14 never changes `state`, for Gloo either."""
    for entry in dump["entries"]:
        assert entry["state"] == ("completed" if entry["retired"] and RECORDED_BY_TORCH else "scheduled")
    return [entry["retired"] for entry in dump["entries"]]


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start_three_calls():
    rank = dist.get_rank()
    return [
        dist.all_reduce(values(rank, 2, 3), async_op=True),
        dist.all_gather([torch.empty(5) for _ in range(SIZE)], values(rank, 5), async_op=True),
        dist.irecv(torch.empty(7), 1) if rank == 0 else None,
    ]


@needs_recorder
@on_ranks
def test_the_flight_recorder_retires_a_call_when_it_ends_and_not_before():
    rank, pair = dist.get_rank(), dist.new_group([0, 2], group_desc="pair")
    if rank in (0, 2):
        dist.broadcast(torch.ones(4), 2, pair)
    if rank == 0:
        works = start_three_calls()
        assert states(recorded()) == [True, False, False, False]
    meet_without_tutti("looked")
    if rank != 0:
        start_three_calls()[1].wait()
    if rank == 1:
        dist.send(torch.ones(7), 0)
    if rank == 0:
        soon(lambda: all(states(recorded())))  # though nobody has waited
        assert all(work.wait() for work in works)
        dump = recorded(stacks=True)
        entries = dump["entries"]
        names = [entry["profiling_name"].split(":")[1].split()[0].replace("_", "") for entry in entries]
        assert names == ["broadcast", "allreduce", "allgather", "recv"]
        assert [entry["input_sizes"] for entry in entries[:3]] == [[[4]], [[2, 3]], [[5]]]
        assert entries[2]["output_sizes"] == [[5]] * SIZE
        assert [entry["collective_seq_id"] for entry in entries[:3]] == [1, 1, 2]
        assert tuple(entries[0]["process_group"]) == (pair.group_name, "pair")
        assert dump["pg_config"][pair.group_name]["ranks"] == "[0, 2]"
        assert "start_three_calls" in [frame["name"] for frame in entries[1]["frames"]]
    dist.barrier()
    assert all(states(recorded()))


@needs_recorder
@on_gpus
def test_the_flight_recorder_retires_a_call_on_a_gpu_when_it_ends_and_not_when_it_is_waited_for():
    rank = dist.get_rank()
    reduced, sent, received = (gpu(values(rank, 3)) for _ in range(3))

    def make_calls():
        dist.all_reduce(reduced)
        batch = [dist.P2POp(dist.isend, sent, rank ^ 1), dist.P2POp(dist.irecv, received, rank ^ 1)]
        assert all(work.wait() for work in dist.batch_isend_irecv(batch))

    if rank == 0:
        make_calls()
        assert [states(recorded())[index] for index in (-3, -1)] == [False, False]
    meet_without_tutti("looked")
    if rank != 0:
        make_calls()
    soon(lambda: states(recorded()) == [True] * 4)


@needs_recorder
@pytest.mark.parametrize("wanted", [True, False])
@on_ranks
def test_a_failure_dumps_the_flight_recorder_on_every_rank(tmp_path, wanted):
    rank = dist.get_rank()
    if wanted:
        dump_by_default(tmp_path, stacks=rank == 0)
    else:
        os.environ["TORCH_FR_DUMP_TEMP_FILE"] = f"{tmp_path}/rank_"
    check_all_reduce()
    meet_without_tutti("started")
    tutti.torch.set_timeout(timedelta(seconds=0.5))
    if rank != 3:
        with pytest.raises(dist.DistBackendError, match="rank 3"):
            dist.all_reduce(torch.ones(2), async_op=True).wait() if rank == 0 else dist.all_reduce(torch.ones(2))
        assert (tmp_path / f"rank_{rank}").exists() == wanted
    soon(tutti.torch.ranks_at_fault)
    meet_without_tutti("told")
    dist.destroy_process_group()
    assert (file := tmp_path / f"rank_{rank}").exists() == wanted
    if wanted:
        assert states(dump := pickle.loads(file.read_bytes())) == ([True] if rank == 3 else [True, False])
        assert ("frames" in dump["entries"][0]) == (rank == 0)


@on_ranks
def test_an_end_that_the_program_asks_for_dumps_nothing(tmp_path):
    dump_by_default(tmp_path)
    with pytest.raises(ValueError):
        dist.all_reduce(torch.ones(2), dist.ReduceOp.BAND)
    standing = dist.irecv(torch.empty(1), dist.get_rank() ^ 1).get_future_result()
    assert dist.barrier(async_op=True).get_future_result().wait() == 0
    meet_without_tutti("passed")
    dist.destroy_process_group()
    assert standing.wait() != 0 and not list(tmp_path.iterdir())


@pytest.mark.short
@on_ranks
def test_the_profiler_shows_inputs_and_ends_a_call_when_it_completes():
    rank, pause = dist.get_rank(), 0.5
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        works = [
            dist.broadcast(torch.ones(300_000), 0, async_op=True),
            dist.all_gather([torch.empty(5) for _ in range(SIZE)], torch.ones(5), async_op=True),
            dist.reduce_scatter_tensor(torch.empty(3), torch.ones(SIZE, 3), async_op=True),
            dist.all_reduce(torch.ones(6, 2).to_sparse(), async_op=True),
            dist.isend(torch.ones(7), rank ^ 1),
            dist.irecv(torch.empty(7), rank ^ 1),
        ]
        dist.barrier()
        time.sleep(pause)
        with torch.profiler.record_function("waiting"):
            assert all(work.wait() for work in works)
    events = {event.name: event for event in profile.events()}
    inputs = {
        "broadcast": [[300_000]],
        "all_gather": [[5]],
        "reduce_scatter": [[SIZE, 3]],
        "all_reduce": [[6, 2]],
        "send": [[7]],
        "recv": [[7]],
        "barrier": [],
    }
    assert {name[6:]: event.input_shapes for name, event in events.items() if name.startswith("tutti:")} == inputs
    assert all(events[f"tutti:{name}"].time_range.end < events["waiting"].time_range.start for name in inputs)


@on_ranks
def test_a_call_may_outlast_the_profile_in_which_it_began():
    def profile():
        return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True)

    peer = dist.get_rank() ^ 1
    for in_another_profile in (False, True) * 3:
        with profile():
            receives = [dist.irecv(torch.empty(1), peer) for _ in range(20)]
        zeros = [bytearray(1 << bits) for bits in range(10, 18) for _ in range(20)]  # in what the profiler has freed
        dist.barrier()
        with profile() if in_another_profile else contextlib.nullcontext():
            for receive in receives:
                dist.send(torch.ones(1), peer)
                receive.wait()
        assert all(block.count(0) == len(block) for block in zeros)


@pytest.mark.short
@needs_extension
@on_ranks
def test_each_group_has_a_ledger_of_its_own():
    os.environ["TUTTI_ALGORITHM"] = "ring"
    tensor, pair = torch.ones(1000), dist.new_subgroups(2)[0]
    tutti.torch.all_reduce(tensor, group=pair)
    with tutti.torch.ledger() as world, tutti.torch.ledger(pair) as own:
        dist.broadcast(tensor, 0)
        for _ in range(3):
            dist.all_reduce(tensor, group=pair)
    assert [(entry.collective, entry.calls) for entry in world.entries] == [("broadcast", 1)]
    assert (own.calls, own["all_reduce"].bytes_sent) == (3, 3 * tensor.nbytes)
    so_far = tutti.torch.ledger(pair)
    check_all_reduce()
    dist.destroy_process_group(pair)
    assert so_far.calls == 4
    with pytest.raises(dist.DistBackendError, match="has been destroyed"):
        tutti.torch.ledger(pair)


@pytest.mark.short
@needs_extension
@on_ranks
def test_a_group_names_its_straggler():
    rank, group = dist.get_rank(), dist.new_group([1, 2, 3])
    for _ in range(24 if rank != 0 else 0):
        time.sleep(0.075 if rank == 2 else 0.025)
        dist.barrier(group)
    if rank == 1:
        assert [(one.rank, one.job_rank, one.cause) for one in tutti.torch.stragglers(group)] == [(1, 2, "late")]
    meet_without_tutti("asked")
