"""`tutti status` on live jobs, each in namespaces that hold its own ranks and nothing else.

The faults are gross, so that a loaded machine does not hide them. bench/stragglers.py tries small ones.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.namespaces import Cluster, why_unavailable

ROOT = Path(__file__).resolve().parents[2]
PACED_JOB = [sys.executable, ROOT / "bench/paced_job.py"]
# A quote, a backslash, a line break and an escape.
AWKWARD_NAME = 'a"} 1\\\n\x1b'
TOOLS = os.pathsep.join([str(Path(sys.executable).parent), str(ROOT / "build/prometheus/usr/bin"), os.environ["PATH"]])
PROMTOOL, PY_SPY = (shutil.which(tool, path=TOOLS) for tool in ("promtool", "py-spy"))

in_namespaces = pytest.mark.skipif(bool(why_unavailable()), reason=why_unavailable())
with_promtool = pytest.mark.skipif(not PROMTOOL, reason="needs promtool, from the package prometheus")


class Watched:
    def __init__(self, cluster, tutti, build, command, ranks_per_host):
        self.cluster, self.tutti = cluster, tutti
        self.ranks = cluster.start(command, ranks_per_host, env={"PYTHONPATH": str(build / "python")})

    def run(self, *command, path=TOOLS):
        line = self.cluster.hosts[0].wrap([shutil.which("env"), f"PATH={path}", *command])
        return subprocess.run(line, capture_output=True, text=True, check=True, timeout=60).stdout

    def status(self, *flags, **options):
        return self.run(self.tutti, "status", *flags, **options)

    def groups_once(self, condition):
        deadline = time.monotonic() + 60
        while not any(map(condition, groups := json.loads(self.status("--json"))["groups"])):
            assert not any("Traceback" in (said := rank.stderr.read_text()) for rank in self.ranks), said
            assert time.monotonic() < deadline, groups
            time.sleep(0.3)
        return groups


@pytest.fixture(scope="module")
def job(tutti, build):
    """Rank 3 is late, in "tp" groups of ranks 0-1 and 2-3, and "dp" groups across them."""
    flags = ["--steps=3000", "--step=0.03", "--slow-rank=3", "--slower=2", f"--name={AWKWARD_NAME}"]
    with Cluster(hosts=1) as cluster:
        watched = Watched(cluster, tutti, build, [*PACED_JOB, "subgroups", *flags], 4)
        watched.groups_once(lambda group: group["stragglers"] and group["stragglers"][0]["window_seconds"] > 2)
        yield watched


def samples(text, metric):
    """The labels and the value of each."""
    lines = re.findall(rf"^{metric}{{(.*)}} (\S+)$", text, re.MULTILINE)
    return [(dict(re.findall(r'(\w+)="((?:\\.|[^"\\])*)"', labels)), float(value)) for labels, value in lines]


@in_namespaces
def test_the_cause_is_named_and_its_victim_is_not(job):
    groups = {tuple(rank["job_rank"] for rank in group["ranks"]): group for group in job.groups_once(bool)}
    named = {ranks: [(one["rank"], one["cause"]) for one in group["stragglers"]] for ranks, group in groups.items()}
    assert named == {(0, 1, 2, 3): [(3, "late")], (2, 3): [(1, "late")], (1, 3): [(1, "late")], (0, 1): [], (0, 2): []}
    assert groups[0, 2]["victims"] == [{"rank": 1, "waits_in": "tp"}]

    text = job.status()
    assert re.search(rf"Straggler: rank 3 \(host host0, pid {job.ranks[3].process.pid}\) arrives late in group", text)
    assert 'Not at fault: rank 2 (1 in this group) is late here only because it waits in group "tp"' in text
    assert "\x1b" not in text


@in_namespaces
def test_watch_shows_calls_bandwidth_and_waiting(job):
    text = job.status("--watch", "--interval", "1s", "--count", "2")
    assert text.count("calls/s") == 2 * 5
    row = r"^ +{} +host0 +\w+ +([\d.]+) +[\d.]+ .?B/s +[\d.]+ .?B/s +(\d+)%$"
    [tp] = [part for part in text.split("\n\n")[5:] if re.search(r'"tp".* 3 +host0', part, re.DOTALL)][-1:]
    (calls, waiting), (_, late_waiting) = (re.search(row.format(rank), tp, re.MULTILINE).groups() for rank in (2, 3))
    assert 0 < float(calls) < 15
    assert int(waiting) > int(late_waiting)


@in_namespaces
def test_stacks_say_what_to_install(job):
    assert "pip install py-spy" in job.status("--stacks", path="/nonexistent")


@in_namespaces
@pytest.mark.skipif(not PY_SPY, reason="needs py-spy")
def test_stacks_show_the_python_code_of_the_late_rank_alone(job):
    text = job.status("--stacks")
    assert re.findall(r"Stack of rank (\d)", text) == ["3"]
    assert re.search(r"main \(.*paced_job.py:\d+\)", text)


@in_namespaces
def test_metrics_count_what_the_job_does(job):
    text = job.status("--prometheus")

    def of_rank_2(metric, **wanted):
        wanted |= {"group": "tp", "rank": "2"}
        [value] = [value for labels, value in samples(text, metric) if wanted.items() <= labels.items()]
        return value

    calls = of_rank_2("tutti_calls_total", collective="all_reduce")
    assert of_rank_2("tutti_sent_bytes_total", tier="within_host") == pytest.approx(4096 * calls, abs=4096)
    assert of_rank_2("tutti_sent_bytes_total", tier="between_hosts") == 0
    assert of_rank_2("tutti_blocked_seconds_total") > 0.01 * calls
    assert {labels["rank"] for labels, _ in samples(text, "tutti_straggler_lost_ratio")} == {"3"}
    failed = {labels["group"]: value for labels, value in samples(text, "tutti_group_failed")}
    assert failed == {'a\\"} 1\\\\\\n?': 0, "tp": 0, "dp": 0}


FETCH = """
import http.client, socket, sys
silent = socket.create_connection(("127.0.0.1", int(sys.argv[1])))  # holds up nobody
for path in ("/", "/metrics"):
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=20)
    connection.request("GET", path)
    response = connection.getresponse()
    print("#", response.status, response.getheader("Content-Type"))
sys.stdout.write(response.read().decode())
"""


@in_namespaces
def test_metrics_are_served_on_loopback(job, tutti):
    server = job.cluster.spawn(0, [tutti, "status", "--prometheus", "--serve", "0"])
    while not (said := server.stderr.read_text()).endswith("\n"):
        time.sleep(0.02)
    port = re.fullmatch(r"Serving http://127\.0\.0\.1:(\d+)/metrics\n", said)[1]
    assert job.run("ss", "-Hltn", f"sport = :{port}").split()[3] == f"127.0.0.1:{port}"
    text = job.run(sys.executable, "-c", FETCH, port)
    assert re.match(r"# 404 .*\n# 200 text/plain; version=0.0.4", text)
    assert samples(text, "tutti_stragglers")


@in_namespaces
@with_promtool
def test_promtool_accepts_the_metrics(job):
    subprocess.run([PROMTOOL, "check", "metrics"], input=job.status("--prometheus"), text=True, check=True)


@with_promtool
def test_the_alerts_fire_when_they_should():
    subprocess.run([PROMTOOL, "test", "rules", Path(__file__).with_name("alerts_test.yml")], check=True)


STUCK = """
import time, tutti
def load_data(): time.sleep(60)
world = tutti.init()
if world.rank > 0: load_data()
try: world.barrier()
except tutti.RankLost: time.sleep(60)
"""


@in_namespaces
def test_a_stuck_job_and_then_a_failed_one(tutti, build):
    with Cluster(hosts=2) as cluster:
        cluster.hosts[0].run("sh", "-c", r"printf 'not-utf-8-\377' > /proc/sys/kernel/hostname")
        job = Watched(cluster, tutti, build, [sys.executable, "-c", STUCK], [2, 1])
        job.groups_once(lambda group: group["ranks"][0]["stalled_seconds"] > 0.5)
        text = job.status("--prometheus")
        for metric in ("tutti_oldest_pending_call_seconds", "tutti_stalled_seconds"):
            assert [0.5 < value < 60 for _, value in samples(text, metric)] == [True, False, False]
        [group] = json.loads(job.status("--json", "--stacks"))["groups"]
        stacks = {rank["rank"]: rank["stack"] for rank in group["ranks"] if "stack" in rank}
        assert list(stacks) == group["verdict"]["ranks"]
        assert 1 not in stacks or not PY_SPY or "load_data" in stacks[1]
        assert (
            2 not in stacks or f"On host1, run: py-spy dump --nonblocking --pid {group['ranks'][2]['pid']}" in stacks[2]
        )

        job.ranks[1].process.send_signal(signal.SIGKILL)
        job.groups_once(lambda group: group["ranks"][0]["state"] == "failed")
        text = job.status("--prometheus")
        assert [value for _, value in samples(text, "tutti_group_failed")] == [1]
        assert [value for _, value in samples(text, "tutti_rank_up")] == [1, 0, 1]
        assert [(labels["rank"], labels["host"]) for labels, _ in samples(text, "tutti_rank_at_fault")] == [
            ("1", "not-utf-8-\ufffd")
        ]


@in_namespaces
def test_a_slow_link_is_told_from_a_late_rank(tutti, build):
    with Cluster(hosts=4, rate="200mbit") as cluster:
        cluster.shape(2, "40mbit")
        job = Watched(cluster, tutti, build, [*PACED_JOB, "all_reduce", "--steps=1000", "--bytes=524288"], 1)
        [group] = job.groups_once(lambda group: any(one["cause"] == "link" for one in group["stragglers"]))
        assert [one["host"] for one in group["stragglers"] if one["cause"] == "link"] == ["host2"]


ASKS_AND_LEAVES = """
import time, tutti
world = tutti.init()
for _ in range(24):
    time.sleep(0.075 if world.rank == 1 else 0.025)
    world.barrier()
assert [(one.rank, one.cause) for one in world.stragglers()] == [(1, "late")]
assert "rank 1 (host" in tutti.stragglers()[0].description
world.barrier()
time.sleep(0.3 if world.rank == {last} else 0)
"""


@pytest.mark.parametrize("last", [0, 2])
def test_python_can_ask_and_the_ledger_tells_whoever_leaves_last(tutti, build, last):
    environment = {"TUTTI_LEDGER": "1", "PYTHONPATH": str(build / "python")}
    result = tutti("run", "-n", 3, "--", sys.executable, "-c", ASKS_AND_LEAVES.format(last=last), env=environment)
    assert re.findall(r"tutti straggler: (rank \d) .* arrives late", result.stderr) == ["rank 1"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--serve 9464", "Add --prometheus"),
        ("--prometheus --serve 127.0.0.1:70000", "from 0 to 65535"),
        ("--prometheus --serve 127.0.0.1", "the port of --serve"),
        ("--json --watch", "only one of"),
        ("--count 2", "need --watch"),
        ("--watch --interval 1ms", "100 ms or more"),
    ],
)
def test_bad_flags_are_refused(tutti, flags, cause):
    result = tutti("status", *flags.split(), check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
