"""The "tutti" backend of torch.distributed. Importing this module registers it, and the first import builds it."""

import atexit
import ctypes
import importlib
import os
import weakref
from datetime import timedelta
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch.compiler import is_dynamo_compiling

from .._paths import library_dir
from . import _futures
from ._build import BuildError, built_library

if TYPE_CHECKING:
    from .._core import Communicator, Ledger, Straggler

__all__ = [
    "BuildError",
    "all_reduce",
    "empty",
    "is_shared",
    "ledger",
    "process_group",
    "ranks_at_fault",
    "register",
    "set_timeout",
    "share_buffers",
    "share_large_tensors",
    "stragglers",
]

_glue = torch.ops.tutti
_c10d = dist.distributed_c10d
_settings_of_world: list[str | None] = []
# These two go by id(), because hashing an enum or a weak reference is slow beside a small all_reduce.
_OPS = [op for name, op in dist.ReduceOp.RedOpType.__members__.items() if name not in ("PREMUL_SUM", "UNUSED")]
_op_numbers = {id(op): int(op) for op in _OPS}
# The address of a group's backend, or zero if that is another, and what keeps the entry true.
_cpu_backends: dict[int, tuple[int, object]] = {}


def register() -> None:
    """Makes "tutti" a backend's name. Torch's entry point calls this, and so does importing the module."""
    dist.Backend.register_backend("tutti", _create_backend, extended_api=True, devices=["cpu", "cuda"])
    # After init_process_group(device_id=...), new_group makes this call of NCCL's on the ranks that it leaves out,
    # for any backend that can split. Tutti needs nothing from those ranks.
    base: Any = torch._C._distributed_c10d.Backend
    if not hasattr(base, "perform_nocolor_split"):
        base.perform_nocolor_split = lambda _backend, _device: None


def process_group(
    store: dist.Store, rank: int, size: int, *, timeout: timedelta = dist.default_pg_timeout, name: str = "world"
) -> dist.ProcessGroup:
    """A group of the `size` processes that call this with one store. It needs no init_process_group, and leaves
    torch's default group alone. `name` is what errors and `tutti status` call it.
    """
    options = SimpleNamespace(
        store=store,
        group_rank=rank,
        group_size=size,
        timeout=timeout,
        name=name,
        global_ranks_in_group=[],
    )
    return _group_of(_create_backend(options, None), store)


def all_reduce(tensor: torch.Tensor, op: Any = dist.ReduceOp.SUM, group: dist.ProcessGroup | None = None) -> None:
    """The blocking torch.distributed.all_reduce, which for a contiguous CPU tensor goes past torch's dispatcher."""
    if not is_dynamo_compiling():
        world = _c10d._world
        own = world.default_pg if group is None else group
        backend, _ = _cpu_backends.get(id(own)) or _find_cpu_backend(own)
        number = _op_numbers.get(id(op))
        if (
            backend
            and number is not None
            and not world.pg_coalesce_state
            and _functions.all_reduce(backend, tensor, number)
        ):
            return
    dist.all_reduce(tensor, op=op, group=group)


def ledger(group: dist.ProcessGroup | None = None) -> "Ledger":
    """What this rank's calls on the group have cost so far or, in a `with` statement, within the block."""
    group = group or _c10d._get_default_group()
    book: Ledger = _core()._ledger_of(lambda: _communicator(group).ledger())
    return book


def stragglers(group: dist.ProcessGroup | None = None) -> "list[Straggler]":
    """The ranks that the others keep waiting for, here or in a subgroup, the costliest first. Not collective."""
    return _communicator(group).stragglers()


def set_timeout(timeout: timedelta, group: dist.ProcessGroup | None = None) -> None:
    """Sets how long a call may go without progress. It is torch.distributed.set_timeout for versions that lack it."""
    _glue.set_timeout(_boxed(group), _milliseconds(timeout))


def ranks_at_fault(group: dist.ProcessGroup | None = None) -> list[int]:
    """The ranks of the group that its error blames, as shrink_group takes them. Empty while the group is whole."""
    return list(_glue.ranks_at_fault(_boxed(group)))


def empty(*shape: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A tensor that the ranks of this host can reach, which saves every call on it a copy."""
    tensor: torch.Tensor = _glue.empty(shape, dtype or torch.get_default_dtype())
    return tensor


def is_shared(tensor: torch.Tensor) -> bool:
    """Whether the ranks of this host can reach the tensor's memory."""
    return bool(_glue.is_shared(tensor))


def share_buffers(model: torch.nn.Module) -> None:
    """Has DDP and FSDP2 keep the buffers that they communicate in shared memory.

    Call it before wrapping a model in DDP, or after fully_shard. DDP reads its switch from the environment, so that
    part holds for every model of the process.
    """
    os.environ["DDP_DISABLE_COMM_MEM"] = "0"
    for module in model.modules():
        if allocate_from_group := getattr(module, "set_allocate_memory_from_process_group_for_comm", None):
            allocate_from_group(True)


def share_large_tensors(enabled: bool = True) -> None:
    """Puts every CPU tensor of 32 KiB or more that is made from now on in shared memory, as TUTTI_SHARE_TENSORS=1 does.

    A forked child then has the parent's large tensors themselves, not copies: each sees what the other writes.
    """
    _glue.share_large_tensors(enabled)


def _create_backend(options: Any, _backend_options: object) -> Any:
    carrier = dist.ProcessGroup(options.store, options.group_rank, options.group_size)
    ranks = options.global_ranks_in_group  # in the default group; empty for that itself
    name = options.group_id if ranks else getattr(options, "name", "world")
    meet_later = getattr(options, "enable_reconfigure", False)
    world = _boxed(None) if ranks and dist.is_initialized() else None
    if not dist.is_initialized():
        _settings_of_world[:] = _settings()
    changed = _settings() != _settings_of_world
    _glue.connect(carrier.boxed(), name, _milliseconds(options.timeout), meet_later, world, ranks, changed)
    return carrier._get_backend(torch.device("cpu"))


def _group_of(backend: Any, store: dist.Store | None = None) -> dist.ProcessGroup:
    group = dist.ProcessGroup(store or dist.HashStore(), backend.rank(), backend.size())
    group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
    for device in ("cpu", "cuda"):
        group._register_backend(torch.device(device), dist.ProcessGroup.BackendType.CUSTOM, backend)
    return group


def _find_cpu_backend(group: Any) -> tuple[int, object]:
    if type(group) is not dist.ProcessGroup:  # a subclass may have calls of its own
        return 0, None
    key, forget, address = id(group), _cpu_backends.pop, _glue.cpu_backend_address(group.boxed())
    backend = group._get_backend(torch.device("cpu")) if address else None
    entry = _cpu_backends[key] = address, (backend, weakref.ref(group, lambda _: forget(key, None)))
    return entry


def _core() -> Any:
    """The extension loads on first use, since the backend itself does without it."""
    return importlib.import_module(".._core", __name__)


def _communicator(group: dist.ProcessGroup | None) -> "Communicator":
    """For one question: while it lives, the group cannot end."""
    communicator: Communicator = _core()._borrow(_functions.communicator(_glue.backend_address(_boxed(group))))
    return communicator


def _settings() -> list[str | None]:
    """Those on which a group's ranks must agree, so that all of them find the same change."""
    names = ("ALGORITHM", "TRANSPORT", "REPRODUCIBLE", "REORDER", "COMPRESSION", "TLS")
    return [os.environ.get(f"TUTTI_{name}") for name in names]


def _boxed(group: dist.ProcessGroup | None) -> torch.ScriptObject:
    return (group or _c10d._get_default_group()).boxed()


def _milliseconds(duration: timedelta) -> int:
    return -(-duration // timedelta(milliseconds=1))


class _CloseLast:
    """Closes the groups once all exit handlers have run, since those may use them. atexit then drops its arguments."""

    def __del__(self) -> None:
        _glue.close_all()


def _load() -> Any:
    ctypes.CDLL(str(library_dir() / "libtutti.so"))  # the backend has no rpath, so that its cache can move
    library = ctypes.PyDLL(str(built_library()))  # registers the operators
    library.tutti_functions.restype = ctypes.py_object
    atexit.register(id, _CloseLast())
    _futures.install()
    if os.environ.get("TUTTI_SHARE_TENSORS", "").strip().lower() in ("1", "true", "yes", "on"):
        share_large_tensors()
    return library.tutti_functions()


_functions = _load()
register()
