"""The methods of Communicator that take Python objects. The extension adds those in __all__ to its class.

Objects travel as pickles: first their lengths, then their bytes. A rank that cannot pickle its part says so in place of
a length, so that all ranks raise and none is left waiting.
"""

from __future__ import annotations

import array
import functools
import itertools
import operator
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from .errors import InvalidArgument, Mismatch

if TYPE_CHECKING:
    from ._core import Communicator

__all__ = ["all_gather_object", "broadcast_object", "gather_object", "recv_object", "scatter_object", "send_object"]

_FAILED = -1
_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "avg": operator.add,
    "product": operator.mul,
    "min": lambda a, b: a if a != a or a <= b else b,  # NaN wins, as in arrays
    "max": lambda a, b: a if a != a or a >= b else b,
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": operator.xor,
}


class _Pickles:
    """Objects pickled end to end, or the reason why they cannot be."""

    def __init__(self, values: Iterable[object], count: int) -> None:
        self.failure: Exception | None = None
        try:
            parts = [pickle.dumps(value, pickle.HIGHEST_PROTOCOL) for value in values]
            if len(parts) != count:
                raise ValueError(f"the root needs one object for each of the {count} ranks, but has {len(parts)}")
            self.lengths = array.array("q", map(len, parts))
            self.data = b"".join(parts)
        except Exception as failure:
            self.failure = failure
            self.lengths = _lengths(count)

    def check(self, group: Communicator, call: str, failed: Sequence[int]) -> None:
        if failed:
            reason = self.failure or "see the error there"
            message = f"{call}: rank {group.job_ranks[failed[0]]} cannot send its part: {reason}"
            raise InvalidArgument(message, failed) from self.failure


def _lengths(count: int) -> array.array[int]:
    return array.array("q", [_FAILED]) * count


def _unpickle(data: bytearray, lengths: Sequence[int]) -> list[Any]:
    ends = itertools.accumulate(lengths, initial=0)
    return [pickle.loads(memoryview(data)[start:end]) for start, end in itertools.pairwise(ends)]


def _from_root(group: Communicator, call: str, values: Any, count: int, root: int) -> tuple[_Pickles, list[int]]:
    pickles = _Pickles(values, count) if group.rank == root else _Pickles((), 0)
    lengths = pickles.lengths if group.rank == root else _lengths(count)
    group.broadcast(lengths, root)
    pickles.check(group, call, [root] if _FAILED in lengths else [])
    return pickles, list(lengths)


def _from_all(group: Communicator, call: str, value: object) -> tuple[_Pickles, list[int]]:
    pickles, lengths = _Pickles([value], 1), _lengths(group.size)
    group.all_gather(pickles.lengths, lengths)
    pickles.check(group, call, [rank for rank, length in enumerate(lengths) if length == _FAILED])
    return pickles, list(lengths)


def broadcast_object(group: Communicator, /, value: object = None, root: int = 0) -> Any:
    """Returns a copy of the root's value on every rank."""
    pickles, lengths = _from_root(group, "broadcast_object", [value], 1, root)
    data = bytearray(pickles.data if group.rank == root else lengths[0])
    group.broadcast(data, root)
    return pickle.loads(data)


def scatter_object(group: Communicator, /, values: Iterable[object] | None = None, root: int = 0) -> Any:
    """Returns item k of the root's values on rank k."""
    pickles, lengths = _from_root(group, "scatter_object", values, group.size, root)
    data = bytearray(lengths[group.rank])
    group.scatter_v(pickles.data if group.rank == root else None, lengths if group.rank == root else None, data, root)
    return pickle.loads(data)


def gather_object(group: Communicator, /, value: object, root: int = 0) -> list[Any] | None:
    """Returns the list of all ranks' values on the root, and None elsewhere."""
    pickles, lengths = _from_all(group, "gather_object", value)
    if group.rank != root:
        group.gather_v(pickles.data, None, None, root)
        return None
    data = bytearray(sum(lengths))
    group.gather_v(pickles.data, data, lengths, root)
    return _unpickle(data, lengths)


def all_gather_object(group: Communicator, /, value: object) -> list[Any]:
    """Returns the list of all ranks' values on every rank."""
    pickles, lengths = _from_all(group, "all_gather_object", value)
    data = bytearray(sum(lengths))
    group.all_gather_v(pickles.data, data, lengths)
    return _unpickle(data, lengths)


def send_object(group: Communicator, /, value: object, destination: int, tag: int = 0) -> None:
    """Sends a value to the destination's recv_object."""
    from ._core import Batch

    pickles = _Pickles([value], 1)
    pickles.check(group, "send_object", [group.rank] if pickles.failure else [])
    both = Batch()  # no other thread's message can come between the two
    both.send(pickles.lengths, destination, tag)
    both.send(pickles.data, destination, tag)
    group.run(both)


def recv_object(group: Communicator, /, source: int, tag: int = 0, *, status: bool = False) -> Any:
    """Returns the first value that matches. With `status`, returns it together with its Received."""
    length = _lengths(1)
    first = group.recv(length, source, tag)
    data = bytearray(length[0])
    received = group.recv(data, first.source, first.tag)
    return (pickle.loads(data), received) if status else pickle.loads(data)


def all_reduce_number(group: Communicator, number: complex, op: str) -> Any:
    """Folds in rank order by Python's own arithmetic, so integers do not wrap and ranks may mix int and float."""
    if not hasattr(group, "all_gather_object"):
        raise InvalidArgument("all_reduce of a number cannot be started or compressed. Pass an array.")
    if op not in _FOLDS:
        raise InvalidArgument(f'all_reduce of a number has no op "{op}". The ops are: {", ".join(_FOLDS)}.')
    ops, numbers = zip(*all_gather_object(group, (op, number)), strict=True)
    if others := [rank for rank, other in enumerate(ops) if other != ops[0]]:
        first, other = group.job_ranks[0], group.job_ranks[others[0]]
        message = f"all_reduce of a number: rank {first} passed op={ops[0]}, but rank {other} op={ops[others[0]]}."
        group.abort(message)
        raise Mismatch(message, others)
    result = functools.reduce(_FOLDS[op], numbers)
    return result / group.size if op == "avg" else result
