#!/usr/bin/env python3
"""Times Tutti side by side with Open MPI (plain, UCX, UCC), MPICH, MVAPICH and Intel MPI on this host.

  bench/compare_mpi.py                                    all_reduce, 2 ranks
  bench/compare_mpi.py --ranks 4 --cores 2                more ranks than cores
  bench/compare_mpi.py --collective all ping_pong         five collectives, and a send with its reply
  bench/compare_mpi.py --neighbours                       beside a busy process on each core
  bench/compare_mpi.py --shared-buffers --sizes 64K 1M 16M 64M
  bench/compare_mpi.py --tcp                              loopback TCP, against Open MPI's

Every library runs the same program with its ranks on the same CPUs. The libraries take turns, and a cell is the
median of its repeats. The ratio is the fastest peer's time over Tutti's, so above 1 Tutti is ahead. Two
ranks also run the bare loops of by_hand.c, which are a yardstick and not a peer.

A hypervisor may move CPUs between a shared cache and separate ones. So a flag's trip between two of them is timed
before and after each size. Times during which it changed are dropped, and each placement has a table of its own.
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COLLECTIVES = ["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast"]
OTHER_CALLS = ["ping_pong", "all_to_all_v"]
SIZES = ["8", "1K", "4K", "64K", "1M", "16M", "64M"]
SECONDS_PER_RUN = 600
BY_HAND = "by hand"
LONGEST_TRIP_IN_ONE_CACHE = 160  # nanoseconds: it takes 55 on an EPYC and 110 on a Xeon, and 215 between caches

Words = list[str | Path]
Cell = tuple[str, str, int]  # placement, collective and bytes
Times = dict[tuple[str, int], dict[str, float]]  # by collective and bytes, then by library; in microseconds


@dataclass(frozen=True)
class Library:
    name: str
    launcher: Words
    program: Path
    environment: dict[str, str]

    def command(self, cpus: Sequence[int], arguments: Words) -> Words:
        """`cpus` has each rank's CPU."""
        if self.name == "tutti":  # which deals out the CPUs that it is given in the same way
            allowed = ",".join(map(str, cpus))
            return ["taskset", "-c", allowed, *self.launcher, "-n", str(len(cpus)), "--", self.program, *arguments]
        if self.name == BY_HAND:
            return ["taskset", "-c", ",".join(map(str, cpus)), self.program, *arguments]
        command = list(self.launcher)
        for cpu in cpus:
            command += ["-n", "1", "taskset", "-c", str(cpu), self.program, *arguments, ":"]
        return command[:-1]


def run(command: Words, environment: dict[str, str] | None = None, timeout: float | None = None) -> str:
    words = [str(word) for word in command]
    env = os.environ | (environment or {})
    try:
        result = subprocess.run(
            words, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"{shlex.join(words)}\n{error}")
    if result.returncode != 0:
        sys.exit(f"{shlex.join(words)}\nfailed with exit code {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


def build_tutti() -> Path:
    build = ROOT / "build/release"
    print(f"Building {build}", file=sys.stderr)
    run(["make", "-C", ROOT])
    return build


def install(package: str) -> Path:
    prefix = ROOT / "build" / package
    if not (prefix / "bin/mpiexec").exists():
        if package == "impi":
            print(f"Installing Intel MPI from PyPI in {prefix}", file=sys.stderr)
            run([sys.executable, "-m", "venv", prefix])
            run([prefix / "bin/pip", "install", "impi-rt", "impi-devel"])
            return prefix
        if not shutil.which("micromamba"):
            sys.exit(f"Install micromamba, or give an installation of {package} with --{package} PREFIX.")
        print(f"Installing {package} from conda-forge in {prefix}", file=sys.stderr)
        run(["micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", package])
    return prefix


def compile_program(source: Path, program: Path, include: Path, lib: Path, flags: Words) -> Path:
    compiler = os.environ.get("CC", "cc")
    run([compiler, "-O2", source, "-o", program, f"-I{include}", f"-L{lib}", f"-Wl,-rpath,{lib}", *flags])
    return program


def tutti(options: argparse.Namespace, work: Path) -> Library:
    build = (options.build or build_tutti()).resolve()
    flags: Words = ["-ltutti", *(["-DSHARED_BUFFERS"] if options.shared_buffers else [])]
    program = compile_program(options.source, work / "tutti", ROOT / "include", build / "lib", flags)
    return Library("tutti", [build / "bin/tutti", "run"], program, {"TUTTI_TRANSPORT": "tcp"} if options.tcp else {})


def by_hand(options: argparse.Namespace, work: Path) -> Library:
    """The timing loop is compiled as for the others, and only the loops under it for this very CPU."""
    loops = work / "by_hand.o"
    flags: Words = ["-O3", "-march=native", f"-I{ROOT / 'include'}"]
    run([os.environ.get("CC", "cc"), *flags, "-c", ROOT / "bench/by_hand.c", "-o", loops])
    flags = [loops, "-DBY_HAND", *(["-DSHARED_BUFFERS"] if options.shared_buffers else [])]
    return Library(BY_HAND, [], compile_program(options.source, work / "by_hand", ROOT / "include", work, flags), {})


def mpi_program(options: argparse.Namespace, work: Path, package: str) -> tuple[Path, Path]:
    """The launcher and the program."""
    prefix = (getattr(options, package) or install(package)).resolve()
    program = compile_program(
        options.source, work / package, prefix / "include", prefix / "lib", ["-DUSE_MPI", "-lmpi"]
    )
    return prefix / "bin/mpiexec", program


def open_mpis(options: argparse.Namespace, work: Path, crowded: bool) -> list[Library]:
    mpiexec, program = mpi_program(options, work, "openmpi")
    launcher: Words = [mpiexec, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]

    def variant(name: str, **parameters: str) -> Library:
        parameters = {"mpi_yield_when_idle": str(int(crowded)), "btl": "self,sm"} | parameters
        environment = {f"OMPI_MCA_{key}": value for key, value in parameters.items()}
        return Library(name, launcher, program, environment | {"UCX_TLS": "self,sm"})

    if options.tcp:
        # Some collective components would go through shared memory whatever carries the messages.
        return [variant("openmpi", pml="ob1", btl="self,tcp", btl_tcp_if_include="lo", coll="^sm,xhc,han,ucc")]
    ucx = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}  # or UCX is used only with an RDMA card
    return [
        variant("openmpi", pml="ob1"),
        variant("openmpi+ucx", **ucx),
        variant("openmpi+ucc", **ucx, coll_ucc_enable="1", coll_ucc_priority="100"),
    ]


def mpich(options: argparse.Namespace, work: Path, crowded: bool) -> Library:
    mpiexec, program = mpi_program(options, work, "mpich")
    environment = {"UCX_TLS": "self,sm"}
    if crowded:  # MPICH has no yield; the nearest is a short sleep after a few idle polls
        environment |= {
            "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
            "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "16",
        }
    return Library("mpich", [mpiexec, "-launcher", "fork", "-iface", "lo"], program, environment)


def mvapich(options: argparse.Namespace, work: Path) -> Library:
    mpiexec, program = mpi_program(options, work, "mvapich")
    environment = {"UCX_TLS": "self,sm", "MVP_ENABLE_AFFINITY": "0", "FI_PROVIDER": "shm"}
    return Library("mvapich", [mpiexec, "-launcher", "fork", "-iface", "lo"], program, environment)


def intel_mpis(options: argparse.Namespace, work: Path) -> list[Library]:
    mpiexec, program = mpi_program(options, work, "impi")
    root = mpiexec.parent.parent
    environment = {
        "I_MPI_FABRICS": "shm",
        "I_MPI_PIN": "0",
        "I_MPI_ROOT": str(root),
        "PATH": f"{root / 'bin'}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": str(root / "lib"),
    }
    launcher: Words = [mpiexec, "-bootstrap", "fork", "-hosts", "localhost", "-iface", "lo"]
    variants = {"intel": {}, "intel+avx2": {"I_MPI_SHM": "clx_avx2"}}
    if options.shared_buffers:  # its counterpart, which takes malloc's memory from a shared heap
        heap = {"I_MPI_SHM_HEAP": "1", "LD_PRELOAD": str(root / "lib/libmpi_shm_heap_proxy.so")}
        variants |= {f"{name}+heap": more | heap for name, more in variants.items()}
    return [Library(name, launcher, program, environment | more) for name, more in variants.items()]


def physical_cores() -> list[int]:
    """One allowed CPU of each core."""
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(cores.values())


def placement_by(trip: float) -> str:
    return "a shared cache" if trip < LONGEST_TRIP_IN_ONE_CACHE else "separate caches"


def placement(time_flag: Path, cpus: list[int]) -> str:
    return "one CPU" if cpus[0] == cpus[-1] else placement_by(float(run([time_flag, str(cpus[0]), str(cpus[-1])])))


def time_cells(library: Library, cpus: list[int], arguments: Words, work: Path) -> Iterator[tuple[Cell, float]]:
    """Those whose placement held. If the program does not time the flag, that is done around the whole run."""
    (work / "flag").write_bytes(bytes(8))
    environment = library.environment | ({"FLAG_FILE": str(work / "flag")} if cpus[0] != cpus[-1] else {})
    before = placement(work / "time_flag", cpus)
    output = run(library.command(cpus, arguments), environment, SECONDS_PER_RUN)
    around = {before, placement(work / "time_flag", cpus)}
    for collective, size_, time, trips in re.findall(r"^(\w+) (\d+) ([\d.]+)([ \d]*)$", output, re.MULTILINE):
        seen = {placement_by(float(trip)) for trip in trips.split()} or around
        if len(seen) == 1:
            yield (min(seen), collective, int(size_)), float(time)


def measure(libraries: list[Library], cpus: list[int], options: argparse.Namespace, work: Path) -> dict[str, Times]:
    """By placement. A cell needs a run of every library, so those that lack one are run again."""
    compile_program(ROOT / "bench/time_flag.c", work / "time_flag", work, work, ["-pthread"])
    samples: dict[Cell, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def take(library: Library, collective: str, sizes: Sequence[int]) -> None:
        for cell, time in time_cells(library, cpus, [collective, *map(str, sizes)], work):
            samples[cell][library.name].append(time)

    for repeat in range(options.repeats):
        print(f"Repeat {repeat + 1} of {options.repeats}", file=sys.stderr)
        first = repeat % len(libraries)
        for collective, library in itertools.product(options.collective, libraries[first:] + libraries[:first]):
            take(library, collective, options.sizes)
    for _, library in itertools.product(range(options.repeats), libraries):
        now = placement(work / "time_flag", cpus)
        lacking = sorted(cell[1:] for cell, row in samples.items() if cell[0] == now and library.name not in row)
        for collective, cells in itertools.groupby(lacking, key=lambda cell: cell[0]):
            take(library, collective, [size_ for _, size_ in cells])

    tables: dict[str, Times] = defaultdict(dict)
    for (where, collective, size_), row in sorted(samples.items()):
        if len(row) == len(libraries):
            tables[where][collective, size_] = {each.name: statistics.median(row[each.name]) for each in libraries}
        else:
            print(f"Left out, since not every library ran with {where}: {collective} of {size_} bytes")
    return tables


@contextlib.contextmanager
def busy_neighbours(cpus: Iterable[int]) -> Iterator[None]:
    """A process on each CPU that only computes, as a data loader does. Each ends with this one at the latest."""
    loop = f"while [ -e /proc/{os.getpid()} ]; do i=0; while [ $((i += 1)) -lt 100000 ]; do :; done; done"
    with contextlib.ExitStack() as stack:
        for cpu in cpus:
            stack.callback(stack.enter_context(subprocess.Popen(["taskset", "-c", str(cpu), "sh", "-c", loop])).kill)
        yield


def print_table(times: Times) -> None:
    ratios = {
        cell: min(time for name, time in row.items() if name not in ("tutti", BY_HAND)) / row["tutti"]
        for cell, row in times.items()
    }
    names = list(next(iter(times.values())))
    print(f"{'microseconds':<15}{'bytes':>10}" + "".join(f"{name:>13}" for name in [*names, "ratio"]))
    for cell, row in times.items():
        print(
            f"{cell[0]:<15}{cell[1]:>10}" + "".join(f"{row[name]:>13.2f}" for name in names) + f"{ratios[cell]:>12.2f}x"
        )
    groups = {name: [name] for name in COLLECTIVES + OTHER_CALLS} | {"The five collectives": COLLECTIVES}
    for title, collectives in groups.items():
        cells = {cell: ratio for cell, ratio in ratios.items() if cell[0] in collectives}
        if {name for name, _ in cells} == set(collectives):
            worst = min(cells, key=cells.__getitem__)
            mean = statistics.geometric_mean(cells.values())
            print(f"{title}: geometric mean {mean:.2f}x, worst cell {cells[worst]:.2f}x ({worst[0]}, {worst[1]} bytes)")


def size(text: str) -> int:
    match = re.fullmatch(r"(\d+) ?(?:([KMG])(?:iB)?|B)?", text, re.IGNORECASE)
    if not match:
        raise argparse.ArgumentTypeError(f"write a size as in 8, 4K or 16MiB, not {text!r}")
    return int(match[1]) << 10 * " KMG".index((match[2] or " ").upper())


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=positive, default=2)
    parser.add_argument("--cores", type=positive, help="use at most this many")
    parser.add_argument("--collective", choices=[*COLLECTIVES, "all", *OTHER_CALLS], nargs="+", default=["all_reduce"])
    parser.add_argument("--sizes", type=size, nargs="+", default=[size(text) for text in SIZES])
    parser.add_argument("--shared-buffers", action="store_true", help="give Tutti buffers from tutti_alloc")
    parser.add_argument("--tcp", action="store_true", help="loopback TCP in place of shared memory")
    parser.add_argument("--neighbours", action="store_true", help="keep each core busy with another process")
    parser.add_argument("--repeats", type=positive, default=5)
    parser.add_argument("--json", type=Path, help="also write the times to this file")
    parser.add_argument(
        "--source", type=Path, default=ROOT / "bench/time_collectives.c", help="another program that is used alike"
    )
    parser.add_argument("--build", type=Path, help="a finished build of Tutti (default: build build/release)")
    for package in ("openmpi", "mpich", "mvapich", "impi"):
        parser.add_argument(f"--{package}", type=Path, metavar="PREFIX", help=f"default: install it in build/{package}")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    cores = physical_cores()[: options.cores][: options.ranks]
    cpus = [cores[rank * len(cores) // options.ranks] for rank in range(options.ranks)]
    crowded = options.ranks > len(cores)
    with tempfile.TemporaryDirectory() as folder:
        libraries = [tutti(options, Path(folder)), *open_mpis(options, Path(folder), crowded)]
        if not options.tcp:
            libraries.append(mpich(options, Path(folder), crowded))
        if not options.tcp and not crowded:  # these two only spin
            libraries += [mvapich(options, Path(folder)), *intel_mpis(options, Path(folder))]
        even = set(options.collective).isdisjoint(OTHER_CALLS) and options.source.name == "time_collectives.c"
        if options.ranks == 2 and not crowded and not options.tcp and even:
            libraries.append(by_hand(options, Path(folder)))
        with busy_neighbours(cores if options.neighbours else []):
            tables = measure(libraries, cpus, options, Path(folder))
    if not tables:
        sys.exit("The CPUs' placement changed too often for every library to run in one. Raise --repeats.")
    for where, times in tables.items():
        print(f"{options.ranks} ranks on CPUs {cpus} with {where}, medians")
        print_table(times)
    if options.json:
        cells = [
            {"collective": name, "bytes": bytes_, "placement": where, "microseconds": row}
            for where, times in tables.items()
            for (name, bytes_), row in times.items()
        ]
        options.json.write_text(json.dumps({"version": 1, "cpus": cpus, "cells": cells}, indent=1) + "\n")


if __name__ == "__main__":
    main()
