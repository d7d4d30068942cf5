"""The examples, and those of the manual."""

import os
import re
import runpy
import signal
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from torch_gpu import CARDS
from torch_ranks import (
    PATIENCE,
    REPOSITORY,
    SIZE,
    check_all_reduce,
    fork_ranks,
    free_port,
    meet_without_tutti,
    needs_torch,
)

pytestmark = pytest.mark.filterwarnings("ignore")

EXAMPLES = REPOSITORY / "examples"


def launch(program, exit_codes=None):
    """Calls program() as under torchrun, but without importing torch four more times."""
    port = free_port()

    def body(rank, _store):
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), RANK=str(rank), WORLD_SIZE=str(SIZE))
        program()

    fork_ranks(body, exit_codes=exit_codes)


def run_example(name, *arguments):
    def program():
        sys.argv = [name, *arguments]
        sys.path.insert(0, str(EXAMPLES))
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    launch(program)


@needs_torch("2.10", "shrink_group")
def test_the_manuals_examples():
    """They start a group, reduce directly, and carry on without a rank. The ledger's needs a mesh and a model."""
    manual = (REPOSITORY / "docs/pytorch.md").read_text()
    start, direct, _ledger, carry_on = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)

    def program():
        exec(start, names := {"tensor": torch.ones(3)})
        rank = dist.get_rank()
        names |= {"hidden": torch.tensor([rank]), "scores": torch.tensor([rank]), "tensor_parallel": None}
        exec(direct, names)
        assert (names["hidden"].item(), names["scores"].item()) == (6, 3)
        meet_without_tutti("started")
        if rank == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        exec(carry_on, names)
        check_all_reduce(ranks=[0, 1, 2], rank=rank)

    launch(program, exit_codes={3: -signal.SIGKILL})


@pytest.mark.gpu
def test_collective_demo_under_torchrun():
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--master_addr=127.0.0.1",
        f"--master_port={free_port()}",
    ]
    result = subprocess.run(
        [*torchrun, "--nproc_per_node=4", EXAMPLES / "collective_demo.py"],
        env=os.environ | {"TUTTI_DEBUG": "INFO"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode == 0, result.stderr
    assert sorted(re.sub(r" on cuda:\d+" if CARDS else " on cpu", "", result.stdout).splitlines()) == [
        f"rank {rank}: all_reduce 6.0, all_gather [0, 1, 2, 3], reduce_scatter {60 + 4 * rank}" for rank in range(4)
    ]
    assert re.search(r"all_reduce.*(direct|central|ring|tree)", result.stderr)


@pytest.mark.parametrize("parallelism", ["ddp", "fsdp", "tensor", "pipeline", "expert"])
def test_the_transformer_trains_as_in_one_process(parallelism, capfd):
    run_example("train_transformer.py", parallelism)
    losses = re.findall(r"^(one process|\w+) +([\d. ]+)$", capfd.readouterr().out, re.MULTILINE)
    assert [name for name, _ in losses] == ["one process", parallelism]
    expected, found = ([float(loss) for loss in line.split()] for _, line in losses)
    assert found == pytest.approx(expected, abs=2e-4)
    assert found[-1] < found[0]


@pytest.mark.parametrize("name", ["overlap_backward.py", "overlap_prefetch.py"])
def test_overlap_says_how_much_was_hidden(name, capfd):
    run_example(name)
    assert re.search(r"\d+% hidden", capfd.readouterr().out)
