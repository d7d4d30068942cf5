import os
import sys

import pytest

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the other check leaves CUDA unusable in forked ranks
os.environ["TORCH_FR_DUMP_ON_TIMEOUT"] = "0"  # a dump takes a second, and goes to the home folder
os.environ.setdefault("CONDA_PREFIX", sys.prefix)  # the inductor of conda-forge's torch 2.7 needs it
pytest.importorskip("torch.distributed", reason="the tests of the PyTorch backend need torch")
pytest.register_assert_rewrite("torch_calls", "torch_ranks")


def pytest_configure(config):
    config.addinivalue_line("markers", "short: part of the subset that runs on every version of torch")
    config.addinivalue_line("markers", "long: takes too long for `make test`")
    config.addinivalue_line("markers", "gpu: uses a real GPU")
