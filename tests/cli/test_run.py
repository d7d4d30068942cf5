"""`tutti run`, with shell commands as ranks."""

import os
import pty
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest


def shell(ranks, script, *flags):
    return ["run", "-n", str(ranks), *flags, "--", "sh", "-c", script]


@contextmanager
def running(tutti, arguments, **options):
    with subprocess.Popen(
        [tutti, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    ) as job:
        try:
            yield job
        finally:
            job.kill()


def state(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def reaches(wanted, processes):
    deadline = time.monotonic() + 20
    while any(state(process) != wanted for process in processes):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def test_each_rank_learns_its_place(tutti):
    lines = tutti(*shell(3, "echo $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR")).stdout.splitlines()
    assert sorted(lines) == [f"{rank} {rank} 3 3 127.0.0.1" for rank in range(3)]


def test_jobs_started_at_once_get_their_own_free_port_and_secret(tutti):
    command = [tutti, *shell(1, "echo $MASTER_PORT $TUTTI_SECRET; read line")]
    env = os.environ | {"TUTTI_PORT_RANGE": "29400-29463", "TUTTI_SECRET": ""}
    jobs = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) for _ in range(4)]
    ports, secrets = zip(*(job.stdout.readline().split() for job in jobs), strict=True)
    for port in ports:
        socket.create_server(("127.0.0.1", int(port))).close()
    for job in jobs:
        job.communicate(b"\n")
    assert len(set(ports)) == len(set(secrets)) == 4
    assert all(29400 <= int(port) <= 29463 for port in ports)


def test_a_taken_port_is_a_prompt_error(tutti):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
        result = tutti(*shell(1, "true"), env={"TUTTI_PORT_RANGE": port}, check=False)
    assert result.returncode == 1
    assert port in result.stderr


@pytest.mark.parametrize("dashes", [["--"], []])
def test_arguments_arrive_as_typed(tutti, dashes):
    words = ["[a,b]", "", "--help", "-n", "two words", "--", "$HOME", "%%"]
    assert tutti("run", "-n", 1, *dashes, "printf", "%s\\n", *words).stdout.splitlines() == words


def test_ranks_get_even_shares_of_the_allowed_cpus(tutti):
    allowed = sorted(os.sched_getaffinity(0))[:2]
    script = "import os; os.write(1, b'%a\\n' % sorted(os.sched_getaffinity(0)))"

    def shares(*flags):
        arguments = ["run", *flags, "--", sys.executable, "-S", "-c", script]
        return sorted(tutti(*arguments, preexec_fn=lambda: os.sched_setaffinity(0, allowed)).stdout.splitlines())

    assert shares("-n", 1) == [str(allowed)]
    assert shares("-n", len(allowed)) == sorted(str([cpu]) for cpu in allowed)
    assert shares("-n", 2 * len(allowed)) == sorted(str([cpu]) for cpu in 2 * allowed)
    assert shares("-n", 2, "--no-bind") == [str(allowed)] * 2


def skip_without_hwloc(tutti):
    if not {0, 1} <= os.sched_getaffinity(0) or b"hwloc_topology_load" not in tutti.path.read_bytes():
        pytest.skip("needs CPUs 0 and 1, and a build with hwloc")


OUTBOX_POLICIES = """
import pathlib, tutti
world = tutti.init()
world.barrier()
maps = pathlib.Path("/proc/self/numa_maps").read_text().splitlines()
if world.rank == 1:
    print(*sorted(line.split()[1] for line in maps if "tutti-outbox" in line))
"""


def test_an_outbox_is_placed_on_its_ranks_numa_node(tutti, build):
    skip_without_hwloc(tutti)
    if not os.path.exists("/proc/self/numa_maps") or os.path.exists("/sys/devices/system/node/node1"):
        pytest.skip("needs a kernel with NUMA, on a machine of one node")

    def policies(machine, *flags):
        job = ["run", "-n", 2, *flags, "--", sys.executable, "-c", OUTBOX_POLICIES]
        env = {"HWLOC_SYNTHETIC": machine, "PYTHONPATH": str(build / "python")}
        return tutti(*job, env=env, preexec_fn=lambda: os.sched_setaffinity(0, {0, 1})).stdout.split()

    # Even CPUs are in the first socket. The kernel grants only rank 0's wish, as it has no second node.
    two_sockets = "package:2 numa:1 core:64 pu:1(indexes=package:core)"
    assert policies(two_sockets) == ["default", "prefer:0"]
    assert policies(two_sockets, "--no-bind") == ["default", "default"]
    assert policies("package:2 numa:1 core:64 pu:1") == ["prefer:0", "prefer:0"]


def test_ranks_discover_the_numa_node_and_cache_that_they_are_bound_to(tutti):
    skip_without_hwloc(tutti)

    def places(machine):
        job = ["run", "-n", 2, "--", tutti, "doctor"]
        report = tutti(*job, env={"HWLOC_SYNTHETIC": machine}, preexec_fn=lambda: os.sched_setaffinity(0, {0, 1}))
        heading, *rows = report.stdout.partition("Ranks\n")[2].splitlines()[:3]
        return [[row.split()[heading.split().index(name)] for row in rows] for name in ("NUMA", "cache")]

    assert places("package:2 numa:1 l3:1 pu:1") == [["0", "1"], ["0", "1"]]
    assert places("numa:1 l3:2 pu:1") == [["0", "0"], ["0", "1"]]


def test_the_first_failure_is_named_and_the_others_may_speak_before_they_are_ended(tutti, tmp_path):
    script = """case $RANK in
        0) trap '' TERM; sleep 600;;
        1) until [ -s errors ]; do sleep 0.05; done; sleep 0.5; echo my own error >&2; exit 1;;
        2) exit 7;;
    esac"""
    with (tmp_path / "errors").open("a") as errors:
        result = subprocess.run([tutti, *shell(3, script)], stderr=errors, cwd=tmp_path, timeout=120, check=False)
    assert result.returncode == 7
    lines = (tmp_path / "errors").read_text().splitlines()
    assert "rank 2" in lines[0]
    assert "failed first, with exit code 7" in lines[0]
    assert lines[1:] == ["my own error", "tutti: ending rank 0.", "tutti: killing rank 0."]


def test_survivors_may_keep_going(tutti):
    result = tutti(*shell(2, "[ $RANK = 1 ] && kill -9 $$; sleep 3.5; echo survived", "--keep-going"), check=False)
    assert (result.returncode, result.stdout) == (128 + 9, "survived\n")
    assert "signal 9" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_signals_reach_every_rank(tutti, number):
    with running(tutti, shell(2, f"trap 'echo got it; exit' {number:d}; echo; while :; do sleep 0.05; done")) as job:
        job.stdout.readline(), job.stdout.readline()
        job.send_signal(number)
        assert job.stdout.read() == "got it\n" * 2


def test_stopping_the_launcher_stops_the_ranks_until_it_continues(tutti):
    with running(tutti, shell(2, "echo $$; exec sleep 600")) as job:
        ranks = [int(job.stdout.readline()) for _ in range(2)]
        job.send_signal(signal.SIGTSTP)
        assert reaches("T", [job.pid, *ranks])
        job.send_signal(signal.SIGCONT)
        assert reaches("S", ranks)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_neither_ranks_nor_their_children_outlive_the_launcher(tutti, number):
    with running(tutti, shell(2, "(trap '' TERM; exec sleep 600) & echo $$ $!; wait")) as job:
        processes = (job.stdout.readline() + job.stdout.readline()).split()
        job.send_signal(number)
        assert job.wait(60) != 0
    assert len(processes) == 4
    assert reaches("Z", processes)


def test_rank_0_alone_reads_the_terminal(tutti):
    ours, theirs = pty.openpty()
    terminal = os.ttyname(theirs)
    with running(
        tutti,
        shell(2, "read line; echo $RANK:$line"),
        stdin=theirs,
        start_new_session=True,
        preexec_fn=lambda: os.close(os.open(terminal, os.O_RDWR)),  # makes it the controlling terminal
    ) as job:
        os.write(ours, b"hello\n")
        assert sorted(job.communicate(timeout=60)[0].split()) == ["0:hello", "1:"]
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["-n", "0", "--", "true"], 2, "-n must be from 1 to 4096"),
        (["-n", "four", "--", "true"], 2, '-n: "four"'),
        (["-n", "2"], 2, "and a command"),
        (["-n", "2", "--bogus", "--", "true"], 2, "unknown flag --bogus"),
        (["-n", "2", "--", "no-such-program"], 127, 'cannot run "no-such-program"'),
    ],
)
def test_bad_input_gets_one_message(tutti, arguments, code, cause):
    result = tutti("run", *arguments, check=False)
    assert result.returncode == code
    assert result.stderr.count(cause) == 1
