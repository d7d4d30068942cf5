"""Transports between hosts: network namespaces, whose ranks check every result."""

import time
from pathlib import Path

import pytest
from support.namespaces import Cluster, wait_all, why_unavailable

pytestmark = pytest.mark.skipif(bool(why_unavailable()), reason=why_unavailable())

MEBIBYTE = 1 << 20


@pytest.fixture
def all_reduce(build):
    """The command of a rank that makes one all_reduce, prints "started", and makes `calls` more."""
    return lambda size, calls: [build / "bin/time_cluster", size, calls]


@pytest.fixture(params=["tcp", "fabric"])
def transport(request, build):
    if request.param == "fabric" and b"fi_getinfo" not in (build / "lib/libtutti.so").read_bytes():
        pytest.skip("this build has no libfabric")
    return {"TUTTI_TRANSPORT": request.param}


def assert_all_succeed(outcomes):
    assert [outcome.returncode for outcome in outcomes] == [0] * len(outcomes), [each.stderr for each in outcomes]


def wait_until_started(ranks):
    deadline = time.monotonic() + 60
    while not all("started" in rank.stdout.read_text() for rank in ranks):
        assert time.monotonic() < deadline, [rank.stderr.read_text() for rank in ranks]
        time.sleep(0.05)


def test_packet_loss_gives_the_right_answer(all_reduce, transport):
    with Cluster(3) as cluster:
        cluster.lose_packets(1)
        assert_all_succeed(cluster.run(all_reduce(MEBIBYTE, 2), env=transport))


def test_a_partition_ends_in_an_error_that_names_the_lost_rank(all_reduce, transport):
    with Cluster(3) as cluster:
        ranks = cluster.start(all_reduce(MEBIBYTE, 100_000), env={**transport, "TUTTI_TIMEOUT": "3s"})
        wait_until_started(ranks)
        cluster.cut_off(2)
        outcomes = wait_all(ranks, timeout=60)
    assert [outcome.returncode for outcome in outcomes] == [1, 1, 1]
    assert not any("wrong result" in outcome.stderr for outcome in outcomes)
    assert all("rank 2" in outcome.stderr for outcome in outcomes[:2]), outcomes


def test_a_brief_partition_is_ridden_out(all_reduce):
    with Cluster(2, rate="200mbit") as cluster:
        ranks = cluster.start(all_reduce(2 * MEBIBYTE, 8))
        wait_until_started(ranks)
        cluster.cut_off(1)
        time.sleep(0.5)
        cluster.reconnect(1)
        assert_all_succeed(wait_all(ranks, timeout=60))


@pytest.mark.parametrize("order", ["block", "round-robin"])
def test_a_buffer_leaves_each_of_two_hosts_once(all_reduce, order):
    with Cluster(2) as cluster:
        assert_all_succeed(cluster.run(all_reduce(8 * MEBIBYTE, 0), 3, order=order))
        for host in cluster.hosts:
            assert 1 < host.sent_bytes()["eth0"] / (8 * MEBIBYTE) < 1.2


def test_two_interfaces_share_the_bytes(all_reduce):
    with Cluster(2, interfaces=2) as cluster:
        assert_all_succeed(cluster.run(all_reduce(8 * MEBIBYTE, 0)))
        for host in cluster.hosts:
            assert min(host.sent_bytes().values()) > 3 * MEBIBYTE


def test_a_cap_for_each_flow_is_met_with_more_connections(all_reduce):
    with Cluster(2) as cluster:
        cluster.cap_flows("1gbit", per_flow="50mbit")
        outcomes = cluster.run(all_reduce(8 * MEBIBYTE, 3), env={"TUTTI_DEBUG": "INFO", "TUTTI_TLS": "1"})
    assert_all_succeed(outcomes)
    assert all("trying 8" in outcome.stderr and "keeping 1" not in outcome.stderr for outcome in outcomes), outcomes


@pytest.mark.skipif(not Path("/dev/net/tun").exists(), reason="a delay line needs /dev/net/tun")
@pytest.mark.parametrize("round_trip", [0, 0.02])
def test_steps_run_far_ahead_only_over_a_long_round_trip(all_reduce, transport, round_trip):
    with Cluster(3) as cluster:
        if round_trip:
            cluster.delay(1, round_trip=round_trip)
            cluster.use_jumbo_frames()
        outcomes = cluster.run(all_reduce(24 * MEBIBYTE, 1), 2, env={**transport, "TUTTI_DEBUG": "INFO"})
    assert_all_succeed(outcomes)
    assert ("the hosts are far apart" in outcomes[0].stderr) == bool(round_trip)


def test_64_ranks_on_16_hosts_give_right_answers(all_reduce):
    with Cluster(16) as cluster:
        assert_all_succeed(cluster.run(all_reduce(64 << 10, 0), 4, order="round-robin"))
