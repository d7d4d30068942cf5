#!/usr/bin/env python3
"""Measures compression across four hosts: network namespaces whose links are shaped by `tc tbf`. It needs root.

  bench/compression.py all_reduce    the time and the error of a sum of normal float32 values, with each codec
  bench/compression.py training      the step time and the loss of DistilGPT2 under DDP, with and without the hook

Run it with a Python that imports tutti and NumPy or, for training, tutti.torch and transformers. A time is the
median over calls or steps of the slowest rank's. "sent" is what the busiest host's interface counts for each.
"""

import argparse
import codecs
import contextlib
import io
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compare_mpi import ROOT, positive, size
from network import print_row, reports, typical_seconds

sys.path.insert(0, str(ROOT / "tests"))
from support.namespaces import Cluster, why_unavailable

HOSTS = 4
MODEL = "distilbert/distilgpt2"
TOKENS = 16  # for each rank and step
SENT_BYTES = Path("/sys/class/net/eth0/statistics/tx_bytes")
# The ranks have no network, and share the machine's cores.
ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}

Report = dict[str, Any]


def measure(repeats: int, prepare: Callable[[], object], act: Callable[[], object]) -> Report:
    """The first time warms up."""
    seconds = []
    sent_before = int(SENT_BYTES.read_text())
    for _ in range(1 + repeats):
        prepare()
        start = time.perf_counter()
        act()
        seconds.append(time.perf_counter() - start)
    return {"seconds": seconds[1:], "sent": (int(SENT_BYTES.read_text()) - sent_before) / len(seconds)}


def all_reduce(options: argparse.Namespace) -> dict[str, Report]:
    import numpy as np

    import tutti

    world = tutti.init()
    values = np.random.default_rng(world.rank).standard_normal(options.size // 4, np.float32)
    exact, result = values.astype(np.float64), np.empty_like(values)
    world.all_reduce(exact)

    def with_codec(codec: Any) -> Report:
        report = measure(options.repeats, world.barrier, lambda: world.compressed(codec).all_reduce(values, result))
        world.barrier()
        return {**report, "quality": f"{np.linalg.norm(result - exact) / np.linalg.norm(exact):.2e}"}

    return {codec: with_codec(codec) for codec in ("none", *options.codecs)}


def training(options: argparse.Namespace) -> dict[str, Report]:
    """Each rank learns a passage of the Zen of Python. The loss is that of all four, before and after training."""
    import torch
    import torch.distributed as dist
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from tutti.torch.compression import CompressionState, compression_hook

    with contextlib.redirect_stdout(io.StringIO()):
        import this
    dist.init_process_group("tutti")
    text = AutoTokenizer.from_pretrained(MODEL)(codecs.decode(this.s, "rot13"), return_tensors="pt").input_ids
    tokens = text[:, dist.get_rank() * TOKENS :][:, :TOKENS]

    def with_codec(codec: str) -> Report:
        module = AutoModelForCausalLM.from_pretrained(MODEL).eval()  # without dropout, so that runs can be compared
        model = torch.nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True, init_sync=False)
        if codec != "none":
            model.register_comm_hook(CompressionState(codec), compression_hook)
        optimizer = torch.optim.AdamW(model.parameters(), lr=options.learning_rate, fused=True)
        losses = []

        def step() -> None:
            optimizer.zero_grad()
            losses.append(model(tokens, labels=tokens).loss)
            losses[-1].backward()
            optimizer.step()

        report = measure(options.repeats, dist.barrier, step)
        with torch.no_grad():
            ends = torch.stack([losses[0], module(tokens, labels=tokens).loss])
        dist.all_reduce(ends, dist.ReduceOp.AVG)
        return {**report, "quality": f"  {ends[0]:.2f} to {ends[1]:.4f}"}

    return {codec: with_codec(codec) for codec in ("none", *options.codecs)}


def main() -> None:
    experiments = {"all_reduce": all_reduce, "training": training}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--codecs", nargs="+", default=["bf16", "fp8", "int8"])
    parser.add_argument("--megabits", type=positive, default=1000, help="each link's rate, per second")
    parser.add_argument("--size", type=size, default=32 << 20, help="of the buffer (default: 32M)")
    parser.add_argument("--repeats", type=positive, default=7, help="calls or steps, after one that is not timed")
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        print(json.dumps(experiments[options.experiment](options)))
        return
    if why_unavailable():
        sys.exit(f"This benchmark {why_unavailable()}")
    if options.experiment == "training":
        from transformers import AutoModelForCausalLM, AutoTokenizer

        for loader in (AutoTokenizer, AutoModelForCausalLM):
            loader.from_pretrained(MODEL)  # downloads it for the ranks

    with Cluster(HOSTS, rate=f"{options.megabits}mbit") as cluster:
        ranks = reports(cluster.run([sys.executable, *sys.argv, "--as-rank"], env=ENVIRONMENT, timeout=3600))
    print_row(["codec", "ms", "speed-up", "MiB sent", "loss" if options.experiment == "training" else "L2 error"])
    plain = typical_seconds([rank["none"] for rank in ranks])
    for codec, first in ranks[0].items():
        seconds = typical_seconds([rank[codec] for rank in ranks])
        sent = max(rank[codec]["sent"] for rank in ranks) / 2**20
        print_row([codec, f"{seconds * 1e3:.1f}", f"{plain / seconds:.2f}x", f"{sent:.2f}", first["quality"]])


if __name__ == "__main__":
    main()
