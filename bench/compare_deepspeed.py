"""Times tutti.torch.all_reduce beside DeepSpeed's shared-memory inference_all_reduce, in the same processes.

    pip install deepspeed ninja
    python bench/compare_deepspeed.py [--ranks 2] [--sizes 4K 1M]

Each rank has one core and one thread, and rewrites its float32 tensor before every call. Results are checked. A run is
the mean over its calls and ranks. The libraries take turns, and a cell is the median of its runs. The ratio is
DeepSpeed's time over that of tutti.torch.all_reduce; "dist" is torch.distributed.all_reduce on Tutti.

As in compare_mpi.py, runs in which the cores' placement changed are dropped, and each placement has a table of its own.
"""

import argparse
import importlib
import itertools
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from compare_mpi import ROOT, compile_program, physical_cores, placement, positive, size
from torch.multiprocessing.spawn import start_processes

import tutti.torch

SIZES = ["4K", "16K", "64K", "256K", "1M", "4M", "16M"]
BYTES_PER_RUN, FEWEST_CALLS, MOST_CALLS = 64 << 20, 6, 1000

AllReduce = Callable[[torch.Tensor], object]
Runs = dict[int, dict[str, list[float]]]  # by bytes, then by library; in microseconds


def microseconds(all_reduce: AllReduce, bytes_: int) -> float:
    pattern = (torch.arange(max(bytes_ // 4, 1)) % 251).float()
    contents, tensor, token = pattern + dist.get_rank(), torch.empty_like(pattern), torch.zeros(1)
    calls = min(max(BYTES_PER_RUN // tensor.nbytes, FEWEST_CALLS), MOST_CALLS)
    times = []
    for _ in range(calls + calls // 3):  # the first ones warm up
        tensor.copy_(contents)
        all_reduce(token)  # as a barrier
        start = time.perf_counter()
        all_reduce(tensor)
        times.append(time.perf_counter() - start)
    ranks = dist.get_world_size()
    if not torch.equal(tensor, pattern * ranks + sum(range(ranks))):
        sys.exit(f"{all_reduce} gave a wrong sum of {bytes_} bytes.")
    dist.all_reduce(mean := torch.tensor(statistics.fmean(times[-calls:]) * 1e6), dist.ReduceOp.AVG)
    return float(mean)


def print_table(runs: Runs, names: list[str]) -> None:
    print(f"{'microseconds':<13}" + "".join(f"{name:>11}" for name in [*names, "ratio", "dist ratio", "runs"]))
    ratios = {}
    for bytes_, row in sorted(runs.items()):
        if len(row) < len(names):
            print(f"{bytes_:>13} is left out, since not every library ran with this placement")
            continue
        median = {name: statistics.median(row[name]) for name in names}
        ratios[bytes_] = median["deepspeed"] / median["tutti"]
        cells = [*median.values(), ratios[bytes_], median["deepspeed"] / median["dist"]]
        print(f"{bytes_:>13}" + "".join(f"{cell:>11.2f}" for cell in cells) + f"{min(map(len, row.values())):>11}")
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        print(f"Geometric mean {statistics.geometric_mean(ratios.values()):.2f}x")
        print(f"Worst cell {ratios[worst]:.2f}x: {worst} bytes")


def run_rank(rank: int, options: argparse.Namespace, deepspeed: Any, work: Path, asleep: Barrier) -> None:
    cpus = physical_cores()[: options.ranks]
    os.sched_setaffinity(0, {cpus[rank]})
    dist.init_process_group("tutti", f"file://{work}/store", rank=rank, world_size=options.ranks)
    deepspeed.initialize(options.ranks, rank)
    libraries: dict[str, AllReduce] = {
        "tutti": tutti.torch.all_reduce,
        "dist": dist.all_reduce,
        "deepspeed": torch.ops.deepspeed.inference_all_reduce_,
    }

    def placement_now() -> str:
        asleep.wait()  # no rank spins while the flag is timed
        where = placement(work / "time_flag", cpus) if rank == 0 else ""
        asleep.wait()
        return where

    names = list(libraries)
    tables: dict[str, Runs] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    before = placement_now()
    for repeat, bytes_, turn in itertools.product(range(options.repeats), options.sizes, range(len(names))):
        name = names[(repeat + turn) % len(names)]
        run = microseconds(libraries[name], bytes_)
        after = placement_now()
        if after == before:
            tables[after][bytes_][name].append(run)
        before = after
    dist.destroy_process_group()
    for where, runs in tables.items() if rank == 0 else ():
        print(f"torch {torch.__version__}, {options.ranks} ranks on CPUs {cpus} with {where}, medians")
        print_table(runs, names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=positive, default=2)
    parser.add_argument("--sizes", type=size, nargs="+", default=[size(text) for text in SIZES])
    parser.add_argument("--repeats", type=positive, default=11)
    options = parser.parse_args()
    if options.ranks > len(physical_cores()):
        parser.error(f"DeepSpeed's op only spins, so each rank needs a core, and there are {len(physical_cores())}")
    # DeepSpeed opens no socket here. It names its shared memory after the address and the port, and never removes it.
    os.environ.update(
        DS_ACCELERATOR="cpu", LOCAL_SIZE=str(options.ranks), MASTER_ADDR="tutti", MASTER_PORT=str(os.getpid())
    )
    torch.set_num_threads(1)
    deepspeed = importlib.import_module("deepspeed.ops.op_builder.cpu").ShareMemCommBuilder().load(verbose=False)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        compile_program(ROOT / "bench/time_flag.c", work / "time_flag", work, work, ["-pthread"])
        asleep = multiprocessing.get_context("fork").Barrier(options.ranks)
        try:
            start_processes(run_rank, (options, deepspeed, work, asleep), options.ranks, start_method="fork")
        finally:
            for segment in Path("/dev/shm").glob(f"deepspeed_allreduce_buffer_*_tutti_{os.getpid()}_*"):
                segment.unlink()


if __name__ == "__main__":
    main()
