"""Collective communication for distributed training and inference.

    world = tutti.init()
    world.all_reduce(gradients, op="avg")

For PyTorch, see tutti.torch.
"""

import importlib
from typing import TYPE_CHECKING

from ._memory import empty
from ._paths import include_dir, library_dir
from ._predictions import explain, plan
from .errors import Aborted, Deadlock, Error, Interrupted, InvalidArgument, Mismatch, RankLost, SystemFailure, Timeout

__all__ = [
    "ANY_SOURCE",
    "ANY_TAG",
    "Aborted",
    "Batch",
    "Communicator",
    "Deadlock",
    "Error",
    "Interrupted",
    "InvalidArgument",
    "Ledger",
    "LedgerEntry",
    "Mismatch",
    "RankLost",
    "Received",
    "Request",
    "Straggler",
    "SystemFailure",
    "Timeout",
    "Traffic",
    "__version__",
    "empty",
    "explain",
    "include_dir",
    "init",
    "join",
    "ledger",
    "library_dir",
    "plan",
    "stragglers",
    "unique_id",
]

if TYPE_CHECKING:
    from ._core import (
        ANY_SOURCE,
        ANY_TAG,
        Batch,
        Communicator,
        Ledger,
        LedgerEntry,
        Received,
        Request,
        Straggler,
        Traffic,
        __version__,
        init,
        join,
        ledger,
        stragglers,
        unique_id,
    )
else:

    def __getattr__(name: str) -> object:
        # The extension loads on first use: torch imports this package at start-up, whichever backend a job uses.
        if name not in __all__:
            raise AttributeError(f"module 'tutti' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module("._core", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
