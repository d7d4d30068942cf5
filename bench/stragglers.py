#!/usr/bin/env python3
"""Counts how often `tutti status` names the right straggler, and no other, after 300 steps of four ranks.

  bench/stragglers.py late     one host; one rank is 5% slower
  bench/stragglers.py sound    one host; none is
  bench/stragglers.py link     four hosts; the link of one has half the rate
  bench/stragglers.py even     four hosts; all links have the same

Each rank's steps vary with a standard deviation of 2%. The trials take the patterns of bench/paced_job.py in turn, and
run in network namespaces, which need root. Their steps sleep, so several can run at once.
"""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compare_mpi import ROOT, positive, size

sys.path.insert(0, str(ROOT / "tests"))
from support.namespaces import Cluster, why_unavailable

RANKS = 4
PATTERNS = ["all_reduce", "subgroups", "overlapped", "pipeline", "one_way"]


def trial(options: argparse.Namespace, number: int) -> bool:
    """Prints what was named, and returns whether that was right."""
    across_hosts = options.experiment in ("link", "even")
    patterns = options.patterns or (PATTERNS[:2] if across_hosts else PATTERNS)
    pattern, culprit = patterns[number // RANKS % len(patterns)], number % RANKS
    expected = {(culprit, options.experiment)} if options.experiment in ("late", "link") else set()
    job = [sys.executable, str(ROOT / "bench/paced_job.py"), pattern, f"--seed={number}", "--stay=60"]
    job += [f"--step={options.step}", f"--bytes={options.size or (512 << 10 if across_hosts else 4096)}"]
    job += [f"--slow-rank={culprit}"] if options.experiment == "late" else []

    with Cluster(RANKS, rate=f"{options.megabits}mbit") if across_hosts else Cluster(1) as cluster:
        if options.experiment == "link":
            cluster.shape(culprit, f"{options.megabits / 2}mbit")
        ranks = cluster.start(job, RANKS // len(cluster.hosts), env={"PYTHONPATH": str(options.build / "python")})
        while not all(rank.stdout.read_text() for rank in ranks):
            if any(rank.process.poll() is not None for rank in ranks):
                sys.exit("A rank failed:\n" + "".join(rank.stderr.read_text() for rank in ranks))
            time.sleep(0.2)
        status = json.loads(cluster.hosts[0].run(str(options.build / "bin/tutti"), "status", "--json"))

    stragglers = [straggler for group in status["groups"] for straggler in group["stragglers"]]
    right = {(straggler["job_rank"], straggler["cause"]) for straggler in stragglers} == expected
    said = " ".join(sorted({straggler["description"] for straggler in stragglers})) or "none"
    print(f"{number:>3} {pattern:<11} {'right' if right else 'WRONG'}  {said}", flush=True)
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=["late", "sound", "link", "even"])
    parser.add_argument("--trials", type=positive, default=20)
    parser.add_argument("--at-once", type=positive, default=20)
    parser.add_argument("--patterns", nargs="+")
    parser.add_argument("--step", type=float, default=0.04, help="seconds of work in each")
    parser.add_argument("--size", type=size, help="of the buffer (default: 4K on one host, 512K across hosts)")
    parser.add_argument("--megabits", type=positive, default=200, help="each sound link's rate, per second")
    parser.add_argument("--build", type=Path, default=ROOT / "build/release", help="one with the Python extension")
    options = parser.parse_args()
    if why_unavailable():
        sys.exit(f"This benchmark {why_unavailable()}")
    with ThreadPoolExecutor(options.at_once) as pool:
        right = sum(pool.map(lambda number: trial(options, number), range(options.trials)))
    print(f"{options.experiment}: right in {right} trials of {options.trials}")


if __name__ == "__main__":
    main()
