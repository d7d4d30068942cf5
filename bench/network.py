#!/usr/bin/env python3
"""Measures all_reduce across hosts: network namespaces whose links are shaped by `tc tbf`. It needs root.

  bench/network.py line-rate     4 hosts of 1 rank: the share of the link's rate, against Gloo
  bench/network.py hierarchy     2 hosts of 2 and of 4 ranks, in blocks and round-robin, against Gloo
  bench/network.py striping      2 hosts with 1 and with 2 interfaces
  bench/network.py capped-flows  2 and 4 hosts whose links allow each connection a quarter of their rate
  bench/network.py far-host      2 and 4 hosts, of which one is a long round trip from the rest, against Gloo
  bench/network.py sites         6 hosts dealt in turn to two sites, before and after `tutti tune`; try --size 8M
  bench/network.py experts       2 hosts of 4 ranks: a mixture-of-experts layer under PyTorch, against Gloo
  bench/network.py scale         8 and 64 ranks, 4 to a host: start-up time, descriptors and memory
  bench/network.py faults        4 hosts: 1% packet loss, and then one host cut off

A time is the median over calls of the slowest rank's. "sent" is what the busiest host's interfaces counted per call,
as a multiple of the buffer.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from compare_mpi import ROOT, build_tutti, positive, run, size

sys.path.insert(0, str(ROOT / "tests"))
from support.namespaces import Cluster, Command, Order, Outcome, wait_all, why_unavailable

# Gloo would take the address of the host's name, which nothing here resolves.
GLOO_ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "eth0"}
TIMEOUT = 3  # seconds, for the partition


def reports(outcomes: list[Outcome]) -> list[dict[str, Any]]:
    for rank, outcome in enumerate(outcomes):
        if outcome.returncode != 0:
            sys.exit(f"rank {rank} failed with exit code {outcome.returncode}:\n{outcome.stderr}")
    return [json.loads(outcome.stdout.splitlines()[-1]) for outcome in outcomes]


def typical_seconds(ranks: list[dict[str, Any]], key: str = "seconds") -> float:
    return float(statistics.median(map(max, zip(*(rank[key] for rank in ranks), strict=True))))


def print_row(cells: Iterable[object]) -> None:
    print("".join(f"{cell:>13}" for cell in cells), flush=True)


def shaped(options: argparse.Namespace, hosts: int, interfaces: int = 1) -> Cluster:
    return Cluster(hosts, rate=f"{options.megabits}mbit", interfaces=interfaces)


def capped(options: argparse.Namespace, hosts: int) -> Cluster:
    cluster = Cluster(hosts)
    cluster.cap_flows(f"{options.megabits}mbit", per_flow=f"{options.megabits // 4}mbit")
    return cluster


def with_a_far_host(options: argparse.Namespace, hosts: int) -> Cluster:
    cluster = shaped(options, hosts)
    cluster.delay(1, round_trip=options.milliseconds / 1e3)
    cluster.use_jumbo_frames()
    return cluster


def measure(
    options: argparse.Namespace, library: str, hosts: int, ranks_per_host: int, order: Order, interfaces: int = 1
) -> float:
    """Prints a row, and returns the seconds per call."""
    gloo: Command = [options.python, ROOT / "bench/time_gloo.py"]
    program: Command = gloo if library == "gloo" else [options.build / "bin/time_cluster"]
    special = {"capped-flows": capped, "far-host": with_a_far_host}.get(options.experiment)
    with special(options, hosts) if special else shaped(options, hosts, interfaces) as cluster:
        command = [*program, str(options.size), str(options.calls)]
        ranks = reports(cluster.run(command, ranks_per_host, order=order, env=GLOO_ENVIRONMENT, timeout=600))
        sent = max(sum(host.sent_bytes().values()) for host in cluster.hosts) / (1 + options.calls) / options.size
    seconds = typical_seconds(ranks)
    bus_bandwidth = options.size * 2 * (len(ranks) - 1) / len(ranks) / seconds
    share = bus_bandwidth * 8 / (options.megabits * 1e6)
    print_row(
        [
            library,
            f"{hosts} x {ranks_per_host}",
            order,
            interfaces,
            f"{seconds * 1e3:.1f}",
            f"{share:.1%}",
            f"{sent:.3f}",
        ]
    )
    return seconds


def print_heading(options: argparse.Namespace) -> None:
    print(f"all_reduce of {options.size} bytes on links of {options.megabits} Mbit/s")
    print_row(["library", "hosts*ranks", "order", "interfaces", "ms", "busbw/link", "sent"])


def against_gloo(options: argparse.Namespace, hosts: int, ranks_per_host: int, order: Order) -> None:
    ours, theirs = (measure(options, library, hosts, ranks_per_host, order) for library in ("tutti", "gloo"))
    print_row(["ratio", "", "", "", f"{theirs / ours:.2f}x"])


def line_rate(options: argparse.Namespace) -> None:
    print_heading(options)
    against_gloo(options, 4, 1, "block")


def hierarchy(options: argparse.Namespace) -> None:
    print_heading(options)
    for ranks_per_host in options.ranks_per_host:
        against_gloo(options, 2, ranks_per_host, "block")
        against_gloo(options, 2, ranks_per_host, "round-robin")


def striping(options: argparse.Namespace) -> None:
    print_heading(options)
    for interfaces in (1, 2):
        measure(options, "tutti", 2, 1, "block", interfaces)


def capped_flows(options: argparse.Namespace) -> None:
    print_heading(options)
    for hosts in (2, 4):
        against_gloo(options, hosts, 1, "block")


def far_host(options: argparse.Namespace) -> None:
    print_heading(options)
    for hosts, ranks_per_host in ((2, 1), (4, 1), (2, 2)):
        against_gloo(options, hosts, ranks_per_host, "block")


def sites(options: argparse.Namespace) -> None:
    once = options.size * 8 / (options.uplink_megabits * 1e6)
    print(f"all_reduce of {options.size} bytes on links of {options.megabits} Mbit/s")
    print(f"To cross the {options.uplink_megabits} Mbit/s between the sites once takes {once * 1e3:.1f} ms.")
    command: Command = [options.build / "bin/time_cluster", str(options.size), str(options.calls)]
    with shaped(options, 6) as cluster, tempfile.TemporaryDirectory() as folder:
        uplink = cluster.put_behind_uplink([1, 3, 5], rate=f"{options.uplink_megabits}mbit")
        tuning = cluster.run([options.build / "bin/tutti", "tune", "-o", f"{folder}/profile.json"], timeout=600)
        print(tuning[0].stdout + tuning[0].stderr)
        print_row(["profile", "ms", "crossings", "sent"])
        for profile in ("", f"{folder}/profile.json"):
            before = cluster.bytes_through(uplink)
            seconds = typical_seconds(reports(cluster.run(command, env={"TUTTI_PROFILE": profile}, timeout=600)))
            sent = (cluster.bytes_through(uplink) - before) / (1 + options.calls) / options.size
            print_row(["tuned" if profile else "none", f"{seconds * 1e3:.1f}", f"{seconds / once:.2f}", f"{sent:.3f}"])


def experts(options: argparse.Namespace) -> None:
    command = [options.python, ROOT / "bench/time_experts.py", *map(str, [options.calls, *options.tokens])]
    environment = {**GLOO_ENVIRONMENT, "PYTHONPATH": str(options.build / "python")}
    with shaped(options, 2) as cluster:
        ranks = reports(cluster.run(command, 4, env=environment, timeout=600))
    print(f"One pass through a layer of 8 experts, on links of {options.megabits} Mbit/s")
    print_row(["tokens/rank", "tutti ms", "gloo ms", "ratio"])
    for tokens in options.tokens:
        ours, theirs = (typical_seconds(ranks, f"{library} {tokens}") for library in ("tutti", "gloo"))
        print_row([tokens, f"{ours * 1e3:.2f}", f"{theirs * 1e3:.2f}", f"{theirs / ours:.2f}x"])


def scale(options: argparse.Namespace) -> None:
    print("The most that any rank needs, after a 1 MiB all_reduce (a) and then an all_to_all (b). Memory is PSS.")
    print_row(["ranks", "hosts", "start-up s", "fds (a)", "MiB (a)", "fds (b)", "MiB (b)"])
    for hosts in (2, 16):
        with shaped(options, hosts) as cluster:
            ranks = reports(cluster.run([options.build / "bin/time_cluster", str(1 << 20), "1"], 4))
        row: list[object] = [len(ranks), hosts, f"{max(rank['start_up'] for rank in ranks):.2f}"]
        for stage in ("after_all_reduce", "after_all_to_all"):
            row.append(max(rank[stage]["descriptors"] for rank in ranks))
            row.append(f"{max(rank[stage]['bytes'] for rank in ranks) / 2**20:.1f}")
        print_row(row)


def faults(options: argparse.Namespace) -> None:
    program = [options.build / "bin/time_cluster", str(options.size)]
    with shaped(options, 4) as cluster:
        cluster.lose_packets(1)
        ranks = reports(cluster.run([*program, str(options.calls)], timeout=600))
    print(f"With 1% of packets lost, every result was right. A call took {typical_seconds(ranks) * 1e3:.0f} ms.")

    with shaped(options, 4) as cluster:
        running = cluster.start([*program, "1000000"], env={"TUTTI_TIMEOUT": f"{TIMEOUT}s"})
        while not all(rank.stdout.read_text() or rank.process.poll() is not None for rank in running):
            time.sleep(0.05)
        cluster.cut_off(2)
        start = time.monotonic()
        outcomes = wait_all(running, timeout=60)
        print(f"With host2 cut off and a timeout of {TIMEOUT} s, all had ended after {time.monotonic() - start:.2f} s.")
    for rank, outcome in enumerate(outcomes):
        print(f"rank {rank}, exit code {outcome.returncode}:\n{outcome.stderr}")


EXPERIMENTS = {
    "line-rate": line_rate,
    "hierarchy": hierarchy,
    "striping": striping,
    "capped-flows": capped_flows,
    "far-host": far_host,
    "sites": sites,
    "experts": experts,
    "scale": scale,
    "faults": faults,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--megabits", type=positive, default=1000, help="each link's rate, per second")
    parser.add_argument("--size", type=size, default=32 << 20, help="of the buffer (default: 32M)")
    parser.add_argument("--calls", type=positive, default=5)
    parser.add_argument("--ranks-per-host", type=positive, nargs="+", default=[2, 4], help="for hierarchy")
    parser.add_argument("--uplink-megabits", type=positive, default=200, help="for sites")
    parser.add_argument("--milliseconds", type=positive, default=40, help="the round trip, for far-host")
    parser.add_argument("--tokens", type=positive, nargs="+", default=[1, 8, 64, 1024], help="per rank, for experts")
    parser.add_argument("--python", type=Path, default=sys.executable, help="one that has PyTorch, for Gloo")
    parser.add_argument("--build", type=Path, help="a finished build of Tutti (default: build build/release)")
    options = parser.parse_args()
    if why_unavailable():
        sys.exit(f"This benchmark {why_unavailable()}")
    if not options.build:
        options.build = build_tutti()
        run(["cmake", "--build", options.build, "-j", str(os.cpu_count()), "--target", "time_cluster"])
    EXPERIMENTS[options.experiment](options)


if __name__ == "__main__":
    main()
