"""Slow networks, cuts and pauses give a correct program no error, and an error names the rank that is at fault."""

import signal
import time
from pathlib import Path

import pytest
from jobs import KILL, SLACK, assert_told, run_all
from support.namespaces import Cluster, why_unavailable

pytestmark = pytest.mark.skipif(bool(why_unavailable()), reason=why_unavailable())
needs_tap = pytest.mark.skipif(not Path("/dev/net/tun").exists(), reason="a delay line needs /dev/net/tun")
PLAYS = {}


def play(function):
    PLAYS[function.__name__] = function


@pytest.fixture(scope="module")
def jobs(scenario):
    find = run_all(scenario, PLAYS, ["auto"])
    return lambda name: find(name, "auto")


def reach_all(job, step):
    for rank in job.ranks:
        rank.reach(step)


def assert_no_error(job):
    assert [(rank.errors, rank.process.returncode) for rank in job.ranks] == [([], 0)] * len(job.ranks)


def firewall(host, rules):
    table = f"table inet t {{ chain c {{ type filter hook input priority 0; {rules}; }}; }}\n"
    host.run("nft", "-f", "-", stdin=table)


# Long round trips. They come first, as they take longest.


@play
def killed_far_away(job):
    go_on = ["timeout seconds=2", "barrier", "shrink", "timeout seconds=30", "all_reduce", "barrier"]
    with Cluster(hosts=2) as cluster:
        cluster.delay(1, round_trip=0.3)
        job.start(*[[job.await_go, *go_on]] * 3, [job.await_go, KILL], cluster=cluster, hosts=[0, 0, 1, 1])
        reach_all(job, "await")
        job.go()
        job.wait()


@play
def late_far_away(job):
    waiter = ["barrier", "timeout seconds=2", "all_reduce", "destroy"]
    with Cluster(hosts=2) as cluster:
        cluster.delay(1, round_trip=0.15)
        job.start(waiter, waiter, waiter, ["barrier", "sleep"], cluster=cluster, hosts=[0, 0, 1, 1])
        job.wait(but=[3])


@needs_tap
def test_a_long_round_trip_does_not_make_a_healthy_rank_stopped(jobs):
    job = jobs("late_far_away")
    assert_told(job.others(3), "timeout", [3], "has not made the call", within=3 + 10 * 0.15)


@needs_tap
def test_the_survivors_shrink_across_300_ms(jobs):
    for rank in jobs("killed_far_away").others(3):
        assert [error["ranks"] for error in rank.errors] == [[3]]
        assert (rank.step("shrink")["value"], rank.step("all_reduce")["value"][0]) == ([0, 1, 2], 6)


# The network holds data up.


def hold_up_data(job, cluster, seconds):
    """Old connections lose their packets, as they do after a pulled cable until TCP tries again. New ones work."""
    reach_all(job, "await")
    ports = [line.split()[2].rpartition(":")[2] + " . " + line.split()[3].rpartition(":")[2] for line in
             cluster.hosts[0].run("ss", "-Htn", "state", "established").splitlines()]  # fmt: skip
    firewall(cluster.hosts[0], f"tcp dport . tcp sport {{ {', '.join(ports)} }} drop")
    job.go()
    time.sleep(seconds)
    cluster.hosts[0].run("nft", "flush", "ruleset")


def ping_pong(job):
    first = ["send peer=1", "recv peer=1", "recv peer=1 tag=9 async=1", job.await_go, "recv peer=1", "send peer=1"]
    second = ["recv peer=0", "send peer=0", job.await_go, "send peer=0", "recv peer=0", "send peer=0 tag=9"]
    return [*first, "wait", "barrier"], [*second, "barrier"]


@play
def cable_out(job):
    with Cluster(hosts=2) as cluster:
        job.start(*ping_pong(job), cluster=cluster, hosts=[0, 1])
        reach_all(job, "await")
        cluster.cut_off(1)
        job.go()
        time.sleep(4)
        cluster.reconnect(1)
        job.wait()


@play
def message_in_flight(job):
    with Cluster(hosts=2) as cluster:
        job.start(*ping_pong(job), cluster=cluster, hosts=[0, 1])
        hold_up_data(job, cluster, 2)
        job.wait()


@play
def last_message_in_flight(job):
    receiver = ["recv peer=1", job.await_go, "recv peer=1"]
    with Cluster(hosts=2) as cluster:
        job.start(receiver, ["send peer=0", job.await_go, "send peer=0", "vanish"], cluster=cluster, hosts=[0, 1])
        hold_up_data(job, cluster, 2)
        job.wait()


@play
def idle_links(job):
    with Cluster(hosts=2) as cluster:
        for host in cluster.hosts:
            firewall(host, "ct state invalid drop")
            limits = "netfilter/nf_conntrack_tcp_loose=0 netfilter/nf_conntrack_tcp_timeout_established=3"
            for limit in [*limits.split(), "ipv4/tcp_keepalive_time=1", "ipv4/tcp_keepalive_intvl=1"]:
                host.run("sh", "-c", "echo {1} > /proc/sys/net/{0}".format(*limit.split("=")))
        script = ["all_reduce", "sleep seconds=6", "timeout seconds=3", "all_reduce"]
        job.start(script, script, cluster=cluster, hosts=[0, 1])
        job.wait()


@pytest.mark.parametrize("name", ["cable_out", "message_in_flight", "last_message_in_flight", "idle_links"])
def test_data_that_is_held_up_is_no_error(jobs, name):
    assert_no_error(jobs(name))


# The whole job is suspended.


def suspend(job, ranks, seconds):
    time.sleep(0.3)
    for rank in ranks:
        job.strike(rank, signal.SIGSTOP)
    time.sleep(seconds)
    for rank in ranks:
        job.strike(rank, signal.SIGCONT)
    job.on_purpose = True


def suspended_in(call, late_by):
    def run(job):
        waiter = ["timeout seconds=3", call]
        job.start(waiter, waiter, [job.await_go, f"sleep seconds={late_by}", call])
        job[0].reach(call)
        suspend(job, range(3), 4)
        job.go()
        job.wait()

    return run


PLAYS["suspended_in_a_call"] = suspended_in("all_reduce", late_by=0.7)
PLAYS["suspended_in_shrink"] = suspended_in("shrink", late_by=0.3)


@play
def suspended_in_init(job):
    job.start([], [], [], before={2: [job.await_go, "sleep seconds=0.3"]}, TIMEOUT="3s")
    job[1].reach("init")
    suspend(job, range(3), 4)
    job.go()
    job.wait()


@pytest.mark.parametrize("name", ["suspended_in_a_call", "suspended_in_init", "suspended_in_shrink"])
def test_a_job_that_is_suspended_past_its_timeout_goes_on(jobs, name):
    assert_no_error(jobs(name))


# A rank dies while a group is made.


def killed_in_init(victim, hosts):
    def run(job):
        with Cluster(hosts=2) as cluster:
            job.start(*[[]] * len(hosts), size=len(hosts) + 1, cluster=cluster, hosts=hosts)
            reach_all(job, "init")
            time.sleep(1.5)
            job.strike(victim, signal.SIGKILL)
            job.wait()

    return run


DEATHS_IN_INIT = {
    "root": (0, [0, 0, 1]),
    "near": (1, [0, 0, 0]),
    "far": (1, [0, 1, 1]),
    "one of many": (5, [0] + [1] * 19),
}
PLAYS |= {name: killed_in_init(*case) for name, case in DEATHS_IN_INIT.items()}


@pytest.mark.parametrize("name", DEATHS_IN_INIT)
def test_a_death_during_init_reaches_all_who_came(jobs, name):
    job, victim = jobs(name), DEATHS_IN_INIT[name][0]
    assert_told(job.others(victim), "rank_lost", [victim], f"rank {victim}", within=1, since=job.fault_time)


def killed_in_grow(victim):
    def run(job):
        file = f"file={job.folder}/invitation"
        rest = ["shrink", "all_reduce"]
        job.start(["grow", *rest], ["grow", *rest], [f"invite newcomers=2 {file}", f"grow {file}", *rest])
        job.spawn([f"await {file}", f"join {file}"]).reach("join")
        time.sleep(0.7)
        job.strike(victim, signal.SIGKILL)
        job.wait()

    return run


PLAYS |= {f"grow without {victim}": killed_in_grow(victim) for victim in (0, 2)}


@pytest.mark.parametrize("victim", [0, 2])
def test_a_death_during_grow_reaches_members_and_newcomers(jobs, victim):
    job = jobs(f"grow without {victim}")
    assert_told(job.others(victim, 3), "rank_lost", [victim], within=1, since=job.fault_time)
    assert [rank.step("all_reduce")["value"][0] for rank in job.others(victim, 3)] == [3, 3]
    assert job[3].errors[0]["kind"] == "rank_lost"
    assert job[3].errors[0]["end"] - job.fault_time < 1 + SLACK


def failed_split(colours, ending):
    """Ranks 1 and 3 do only the exchange of a split: 3 then dies, and 1 fails before it has made its group."""

    def run(job):
        exchange = "all_gather count=2"
        makers = [[f"split colour={colour}", "barrier", "sleep seconds=1"] for colour in colours]
        job.start(makers[0], [exchange, "barrier", ending], makers[1], [exchange, KILL])
        job.wait(but=[1])

    return run


# The exchange gives rank 1 the colour 2, and rank 3 the colour 4.
PLAYS |= {f"failed split, {ending}": failed_split([2, 2], ending) for ending in ("sleep", "vanish")}


@pytest.mark.parametrize("ending", ["sleep", "vanish"])
def test_a_split_that_failed_on_one_rank_names_the_dead_one(jobs, ending):
    job = jobs(f"failed split, {ending}")
    since = job[3].step("signal")["begin"]
    assert_told([job[0], job[2]], "rank_lost", [], "lost rank 3", within=1, since=since)


# Whose fault.


def out_of_descriptors(script, peers_script, transport):
    def run(job):
        starved = ["limit descriptors=64", "exhaust", f"touch file={job.folder}/go", *script, "sleep seconds=2"]
        job.start([job.await_go, *peers_script], starved, TRANSPORT=transport)
        job.wait()

    return run


for transport in ("shm", "tcp"):
    PLAYS[f"called over {transport}"] = out_of_descriptors([], ["send peer=1"], transport)
    PLAYS[f"calling over {transport}"] = out_of_descriptors(["send peer=0"], ["recv peer=-1"], transport)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("role", ["called", "calling"])
def test_the_rank_that_is_out_of_descriptors_is_named_with_the_reason(jobs, role, transport):
    job = jobs(f"{role} over {transport}")
    assert_told([job[0]], "system", [1], "rank 1", "Too many open files", "limit of 64", within=1)


def link_reset(late):
    """A late rank 0 has its peer's data and ends the all_reduce, so it meets the reset only in the barrier."""

    def run(job):
        script = ["all_reduce", job.await_go, "all_reduce count=2000", "barrier"]
        scripts = [script, script]
        scripts[late] = [*script[:2], "sleep seconds=0.3", *script[2:]]
        with Cluster(hosts=2) as cluster:
            job.start(*scripts, cluster=cluster, hosts=[0, 1])
            reach_all(job, "await")
            firewall(cluster.hosts[1], "meta l4proto tcp meta length > 3000 reject with tcp reset")
            job.go()
            job.wait()

    return run


PLAYS |= {f"link reset, rank {late} late": link_reset(late) for late in (0, 1)}


@pytest.mark.parametrize("late", [0, 1])
def test_a_broken_link_gives_the_systems_reason(jobs, late):
    for rank in jobs(f"link reset, rank {late} late").ranks:
        assert rank.errors[0]["kind"] == "system"
        assert "both ranks live" in rank.errors[0]["message"]
        assert "Connection reset by peer" in rank.errors[0]["message"]


@play
def exit_after_a_reset_of_one_end(job):
    with Cluster(hosts=2) as cluster:
        first = ["send peer=1", "barrier", job.await_go]
        job.start(
            [*first, "send peer=1 count=2000", "sleep seconds=0.1", "exit"],
            ["recv peer=0", *first[1:], "recv peer=0 count=2000"],
            cluster=cluster,
            hosts=[0, 1],
        )
        reach_all(job, "await")
        firewall(cluster.hosts[1], "meta l4proto tcp meta length > 1400 reject with tcp reset")
        job.go()
        job.wait()


def test_a_rank_is_lost_though_its_close_never_comes(jobs):
    job = jobs("exit_after_a_reset_of_one_end")
    assert_told([job[1]], "rank_lost", [0], "is gone", within=2, since=job[0].step("exit")["begin"])


@play
def behind_a_firewall_that_rejects(job):
    with Cluster(hosts=2) as cluster:
        firewall(cluster.hosts[1], "iif eth0 tcp flags syn / syn,ack reject with tcp reset")
        job.start([], [], [], before={2: ["sleep seconds=2"]}, cluster=cluster, hosts=[0, 1, 0])
        reach_all(job, "barrier")


def test_a_rank_that_refuses_pings_but_waits_at_the_root_is_not_dead(jobs):
    assert ["kind" in rank.step("init") for rank in jobs("behind_a_firewall_that_rejects").ranks] == [False] * 3


# Words.


@play
def late_in_a_subgroup(job):
    make = "subgroup ranks=1,2 name=expert_parallel"
    job.start(["sleep"], [make, "timeout seconds=1", "recv peer=1"], [make, "sleep"])
    job[1].wait()


@play
def late_under_the_variable(job):
    job.start(["all_reduce"], ["sleep"], TIMEOUT="3s")
    job[0].wait()


def test_an_error_in_a_subgroup_gives_the_jobs_numbers_and_advice_that_works(jobs):
    rank = jobs("late_in_a_subgroup")[1]
    phrases = ['group "expert_parallel"', "waiting for rank 2 (1 in this group)", "from rank 2 (1 in this group)"]
    assert_told([rank], "timeout", [1], *phrases, "the timeout that the program gives", within=2)
    assert "TUTTI_TIMEOUT" not in rank.errors[0]["message"]
    assert "raise TUTTI_TIMEOUT" in jobs("late_under_the_variable")[0].errors[0]["message"]


# Costs.


@play
def invitations(job):
    rounds = [["split", f"invite file={job.folder}/unused repeat=10", "drop"]] * 2
    job.start(["cycle", *rounds[0], "sleep seconds=0.2", "descriptors", *rounds[1], "sleep seconds=0.2", "descriptors"])
    job.wait()


def test_an_invitation_that_nobody_takes_up_is_freed_with_its_communicator(jobs):
    before, after = (step["value"] for step in jobs("invitations")[0].steps if step["step"] == "descriptors")
    assert after == before


def test_many_ranks_open_each_link_about_once(scenario):
    size = 48

    def crowd(job):
        job.start(*[["all_to_all", "requests", "barrier"]] * size, ALGORITHM="direct")
        job.wait()
        job.on_purpose = True

    job = run_all(scenario, {"crowd": crowd}, ["auto"])("crowd", "auto")
    assert_no_error(job)
    requests = sum(rank.step("requests")["value"] for rank in job.ranks)
    assert requests < 2.0 * size * (size - 1) / 2
