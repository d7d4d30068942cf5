"""TUTTI_REPLACE, with programs that never mention Tutti."""

import os
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.needs("torch")

ANNOUNCEMENT = "Tutti serves this job's process groups"
PACKAGE_SOURCES = Path(__file__).parents[2] / "bindings" / "python"
WHO_SERVES = """
import torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
print(dist.get_backend(), dist.group.WORLD._get_backend(torch.device("cpu")).name())
"""


def test_every_way_to_ask_for_gloo(job):
    done = job.ranks(2, "ask_for_gloo.py", flags=["--replace", " Gloo, nccl"])
    assert {"all_reduce", "all_gather", "barrier"} <= job.carried(done)
    assert done.stderr.count(ANNOUNCEMENT) == 1
    assert "is not a setting" not in done.stderr


def test_without_the_variable_nothing_of_tutti_loads(job):
    source = WHO_SERVES + "import sys; print([name for name in sys.modules if 'tutti' in name])"
    assert job.python("-c", source, TUTTI_REPLACE="").stdout == "gloo gloo\n['_tutti_autoload']\n"


@pytest.mark.parametrize("backends", ["cpu:gloo,cuda:fake", "cuda:fake,cpu:gloo"])
def test_gloo_beside_another_packages_backend_is_refused(job, backends):
    source = f"""
import torch.distributed as dist, torch.testing._internal.distributed.fake_pg
try:
    dist.init_process_group("{backends}", store=dist.HashStore(), rank=0, world_size=1)
except Exception as error:
    print(error)
"""
    assert "a backend from another package" in job.python("-c", source, TUTTI_REPLACE="gloo").stdout


def test_nccl_alone_leaves_gloo_alone(job):
    source = f"""{WHO_SERVES}
if dist.is_nccl_available():
    group = dist.new_group(backend="nccl")
    print(dist.get_backend(group), group._get_backend(torch.device("cuda")).name())
else:
    print("nccl tutti")
"""
    assert job.python("-c", source, TUTTI_REPLACE="nccl").stdout == "gloo gloo\nnccl tutti\n"


def test_it_takes_over_where_torch_loads_no_entry_points(job):
    source = f"import site; site.addsitedir({str(PACKAGE_SOURCES)!r})\n{WHO_SERVES}"  # reads the .pth file
    assert job.python("-c", source, TUTTI_REPLACE="both", TORCH_DEVICE_BACKEND_AUTOLOAD="0").stdout == "gloo tutti\n"


def test_a_backend_that_cannot_be_built_is_an_error(job):
    broken = {"CXX": "no-such-compiler", "TORCH_EXTENSIONS_DIR": str(job.folder)}
    done = job.python("-c", WHO_SERVES, check=False, TUTTI_REPLACE="gloo", **broken)
    assert done.returncode != 0 and not done.stdout
    assert "no-such-compiler" in done.stderr


def test_a_wrong_name_is_an_error(job):
    done = job.python("-c", "import torch", check=False, TUTTI_REPLACE="glo")
    assert 'TUTTI_REPLACE is "glo". Give gloo, nccl, both or none.' in done.stderr
    done = job.command(job.tutti, "run", "-n", 2, "--replace", "glo", "--", "true", check=False)
    assert done.returncode == 2 and done.stderr.count('"glo"') == 1


def test_a_group_from_a_store(job):
    assert "all_reduce" in job.carried(job.ranks(2, "from_a_store.py"))


def test_the_doctor_says_that_the_backend_loads(job):
    report = job.command(job.tutti, "doctor", "-n", 1).stdout
    assert f"in {sys.prefix}; the backend loads" in report


def test_the_doctor_names_what_cannot_be_used(job):
    lister = job.folder / "nvidia-smi"
    lister.write_text("#!/bin/sh\necho 'GPU 0: A Card (UUID: GPU-1)'; echo 'GPU 1: A Card (UUID: GPU-2)'")
    lister.chmod(0o755)
    path = f"{job.folder}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    broken = {"CXX": "no-such-compiler", "TORCH_EXTENSIONS_DIR": str(job.folder), "TUTTI_CUDA_LIBRARY": "/nowhere.so"}
    with_adapter = """
        cd "$SCRATCH" && mkdir -p dev/infiniband && touch dev/null dev/urandom dev/infiniband/uverbs0
        mount --bind /dev/null dev/null && mount --bind /dev/urandom dev/urandom && mount --rbind dev /dev
        exec "$0" doctor -n 1
    """
    report = job.command("sh", "-c", with_adapter, job.tutti, PATH=path, **broken).stdout
    assert "GPU 0: A Card, GPU 1: A Card\n" in report
    findings = report.partition("Findings\n")[2]
    assert "no-such-compiler" in findings and "/nowhere.so" in findings and "has an RDMA adapter" in findings
