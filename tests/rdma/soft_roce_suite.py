"""The fabric transport on the kernel's verbs stack, with Soft-RoCE as the adapter. `make test-rdma` runs it."""

import contextlib
import re
import signal

import pytest
from guest import Guest, Process

BUFFER_BYTES = 4 << 20  # as in rdma_buffers.cpp
PACKET_BYTES = 4096
OVER_RDMA = "is reached over fabric (verbs;ofi_rxm on roce0)"


@pytest.fixture(scope="module")
def guest(build, tmp_path_factory):
    with contextlib.closing(Guest(build.parent / "rdma", build, tmp_path_factory.mktemp("exchange"))) as running:
        yield running


def on_own_hosts(*commands):
    return [Process(command, host) for host, command in enumerate(commands)]


def scenario(*steps):
    return ["scenario", "init", *steps]


def assert_all_succeed(job):
    assert [rank.returncode for rank in job.ranks] == [0] * len(job.ranks)


def warnings_of(job):
    return [line for rank in job.ranks for line in rank.stderr.splitlines() if "TUTTI_TRANSPORT=tcp turns" in line]


def assert_sums_are_right(job):
    assert_all_succeed(job)
    for rank in job.ranks:
        assert not any("kind" in step for step in rank.steps)
        assert rank.steps[-1]["value"][0] == sum(range(len(job.ranks) + 1))


def test_auto_takes_rdma_and_every_collective_is_right(guest):
    bench = ["tutti", "bench", "all", "-b", "8", "-e", "2M", "-f", "512", "--time", "1ms"]
    job = guest.job(on_own_hosts(bench, bench, bench))
    assert_all_succeed(job)
    assert all(OVER_RDMA in rank.stderr and "over tcp" not in rank.stderr for rank in job.ranks)
    assert job.packets["roce0"] > (2 << 20) / PACKET_BYTES
    assert warnings_of(job) == []


def test_groups_come_and_go_while_their_last_writes_are_under_way(guest):
    rounds = ["all_reduce", "destroy", "init"] * 8
    assert_sums_are_right(guest.job(on_own_hosts(*[scenario(*rounds, "all_reduce")] * 3)))


def test_tcp_on_request_leaves_the_adapter_alone(guest):
    job = guest.job(on_own_hosts(*[scenario("all_reduce")] * 2), TRANSPORT="tcp")
    assert_sums_are_right(job)
    assert job.packets == {"roce0": 0, "roce1": 0}


@pytest.mark.parametrize(("ranks", "monitor"), [(3, "memhooks"), (2, "disabled")])
def test_buffers_that_are_kept_freed_discarded_or_forked_hold_right_values(guest, ranks, monitor):
    processes = [Process(["rdma_buffers", "reuse"], host, {"FI_MR_CACHE_MONITOR": monitor}) for host in range(ranks)]
    job = guest.job(processes, ALGORITHM="ring")
    assert_all_succeed(job)
    assert job.packets["roce0"] > 5 * BUFFER_BYTES / PACKET_BYTES


def test_a_free_that_libfabric_misses_is_an_error_and_no_wrong_value(guest):
    """It also shows that the adapter writes straight into the receiver's buffer, since a copy would not notice."""
    job = guest.job(on_own_hosts(*[["rdma_buffers", "hidden-free"]] * 2))
    assert job.ranks[0].returncode == 1
    assert "FI_MR_CACHE_MONITOR" in job.ranks[0].stderr
    assert "wrong value" not in job.ranks[0].stderr


def test_a_failed_call_takes_back_the_key_to_its_buffer(guest):
    regions = f"rdma resource show mr | grep -c 'mrlen {BUFFER_BYTES} '"
    meanwhile = (
        f"await 0 waiting; {regions}; await 0 failed; {regions}; kill -CONT $pid1; await 1 ended; touch /tmp/flag"
    )
    job = guest.job(on_own_hosts(*[["rdma_buffers", "stopped-sender"]] * 2), meanwhile)
    assert_all_succeed(job)
    # What is left is in libfabric's cache, under a key that no peer has seen.
    assert job.output.split() == ["2", "1"]


@pytest.mark.parametrize("end", ["exit", "vanish", "destroy"])
def test_a_rank_that_ends_after_its_last_send_loses_nothing(guest, end):
    counts = ("count=200000", "count=2000", "count=2")
    sender = scenario("barrier", *(f"send peer=1 {count}" for count in counts), end)
    receiver = scenario("barrier", "sleep seconds=2", *(f"recv peer=0 {count}" for count in counts))
    job = guest.job(on_own_hosts(sender, receiver))
    assert [step.get("value") for step in job.ranks[1].steps[-3:]] == [[1, 3], [1, 5], [1, 2]]
    assert job.packets["roce0"] > 800_000 / PACKET_BYTES


def test_a_rank_that_is_killed_in_a_call_is_named_and_the_others_go_on_over_rdma(guest):
    large = f"all_reduce count={BUFFER_BYTES // 4}"
    script = scenario(large, f"{large} repeat=1000", "shrink", large)
    job = guest.job(on_own_hosts(script, script, script), "await 2 repeat; sleep 1; kill -KILL $pid2")
    assert [rank.returncode for rank in job.ranks] == [0, 0, 128 + signal.SIGKILL]
    for rank in job.ranks[:2]:
        failed, shrink, last = rank.steps[-3:]
        assert (failed["kind"], failed["ranks"], shrink["value"], last["value"][0]) == ("rank_lost", [2], [0, 1], 3)
        assert "over tcp" not in rank.stderr
    assert job.packets["roce0"] > BUFFER_BYTES / PACKET_BYTES


def test_the_ranks_of_a_host_use_all_its_adapters(guest):
    steps = [f"{'send' if rank < 2 else 'recv'} peer={(rank + 2) % 4} count=100000" for rank in range(4)]
    job = guest.job([Process(scenario(step), rank // 2) for rank, step in enumerate(steps)])
    assert [rank.steps[-1]["value"][0] for rank in job.ranks[2:]] == [1, 2]
    assert [re.findall(r"on (roce\d)\)", rank.stderr) for rank in job.ranks] == [["roce0"], ["roce1"]] * 2
    assert min(job.packets.values()) > 400_000 / PACKET_BYTES


def on_two_islands(script):
    return [Process(script, host, {"FI_VERBS_IFACE": f"d{host}"}) for host in range(2)]


def test_adapters_that_do_not_reach_each_other_give_way_to_tcp_with_one_warning(guest):
    job = guest.job(on_two_islands(scenario("all_reduce", "cycle", "all_reduce count=100000")))
    assert_sums_are_right(job)
    assert len([line for line in warnings_of(job) if "WARN" in line]) == 1
    assert all("is reached over tcp" in rank.stderr for rank in job.ranks)


def test_they_are_an_error_if_rdma_is_demanded(guest):
    job = guest.job(on_two_islands(scenario("timeout seconds=60", "all_reduce")), TRANSPORT="fabric", TIMEOUT="15s")
    assert all("cannot open its link" in rank.steps[-1]["message"] for rank in job.ranks)


def test_too_little_locked_memory_gives_way_to_tcp_with_one_warning(guest):
    script = scenario("all_reduce", "hoard repeat=3", "all_reduce count=100000")
    job = guest.job([Process(script, 0), Process(script, 1, setup="ulimit -l 8192")])
    assert_sums_are_right(job)
    warnings = [line for line in warnings_of(job) if "WARN" in line]
    assert len(warnings) == 1
    assert "ulimit -l" in warnings[0]


def test_doctor_says_whether_the_adapter_is_used(guest):
    doctor = ["tutti", "doctor"]
    assert "RDMA:    libfabric's verbs" in guest.job([Process(doctor, 0)]).ranks[0].stdout
    unusable = guest.job([Process(doctor, 0, {"FI_PROVIDER": "tcp"})])
    assert "this host has an RDMA adapter, but Tutti uses TCP" in unusable.ranks[0].stdout
