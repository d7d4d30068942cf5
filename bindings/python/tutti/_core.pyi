from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Final, Generic, Literal, Protocol, Self, TypeAlias, TypeVar, overload

from .errors import Error

class _HasBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...

class _HasDLPack(Protocol):
    def __dlpack__(self) -> Any: ...

class _HasCudaArrayInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> Mapping[str, Any]: ...

# Contiguous in C order. Only its number of elements matters, not its shape.
_Array: TypeAlias = _HasBuffer | _HasDLPack | _HasCudaArrayInterface
# The address of a cudaStream_t, or an object with __cuda_stream__, cuda_stream or ptr.
_Stream: TypeAlias = int | object | None
_Op: TypeAlias = Literal["sum", "product", "min", "max", "avg", "premul_sum", "bit_and", "bit_or", "bit_xor"]
# One number for each rank, in elements. Without offsets, the blocks lie end to end.
_PerRank: TypeAlias = Sequence[int]
_Done = TypeVar("_Done")
_Got = TypeVar("_Got")

__version__: Final[str]
ANY_SOURCE: Final[int]
ANY_TAG: Final[int]

def init(
    *,
    rank: int | None = None,
    size: int | None = None,
    unique_id: str | None = None,
    name: str = "world",
    settings: Mapping[str, object] | None = None,
) -> Communicator:
    """Joins the job. What is left out comes from the launcher's environment; without one, the job has one rank.

    `settings`, as in {"TIMEOUT": "30s"}, win over the TUTTI_* variables.
    """

def join(invitation: str, index: int = 0, *, settings: Mapping[str, object] | None = None) -> Communicator:
    """Joins a running job whose ranks call grow(). Each newcomer has its own `index`, from 0."""

def unique_id() -> str:
    """Opens a meeting point in this process. Hand the text, which holds the job's secret, to every rank's init."""

def ledger() -> Ledger:
    """What every communicator of this process has cost, torch's groups included."""

def stragglers() -> list[Straggler]:
    """The ranks that the others keep waiting for, in every job of this process, torch's included. Not collective."""

def _borrow(lent: object, /) -> Communicator: ...
def _ledger_of(read: Callable[[], Ledger], /) -> Ledger: ...
def explain(collective: str, flags: Mapping[str, str], /) -> str: ...
def plan(strategies: str, flags: Mapping[str, str], /) -> str: ...
def allocate(size: int, /) -> memoryview: ...

class Received:
    """What a receive got."""

    @property
    def source(self) -> int: ...
    @property
    def tag(self) -> int: ...
    @property
    def count(self) -> int: ...

class Request:
    """An asynchronous call. Leave its buffers alone until it is complete. Dropping the request does not cancel it."""

    def test(self) -> bool:
        """Whether the call is complete. Never blocks. Raises if the call failed."""

    def wait(self) -> Received:
        """Blocks until the call is complete. Raises if it failed. The result has a meaning for a receive only."""

    def wait_for(self, seconds: float) -> bool:
        """The same, but returns False if the call is still running after that long. It then goes on running."""

class Batch:
    """Sends and receives that start together, so that no order of them can deadlock. It can run many times."""

    def __init__(self) -> None: ...
    def send(self, input: _Array, destination: int, tag: int = 0) -> None: ...
    def recv(self, output: _Array, source: int, tag: int = 0) -> None: ...

class Calls(Generic[_Done, _Got]):
    """A call is in place when this rank's own block is the same memory in both buffers. Other overlap is refused.

    A call that has a device array or a `stream` is enqueued on that stream, or else on CUDA's default one, and does
    not wait for the device.
    """

    def barrier(self, *, stream: _Stream = None) -> _Done:
        """Completes once every rank has made the call."""

    def broadcast(self, buffer: _Array, root: int, *, stream: _Stream = None) -> _Done:
        """Every rank's buffer becomes the root's."""

    def scatter(self, input: _Array | None, output: _Array | None, root: int, *, stream: _Stream = None) -> _Done:
        """Rank k gets block k of the root's input."""

    def gather(self, input: _Array | None, output: _Array | None, root: int, *, stream: _Stream = None) -> _Done:
        """Block k of the root's output becomes rank k's input."""

    def reduce(
        self,
        input: _Array,
        output: _Array | None,
        root: int,
        *,
        op: _Op = "sum",
        factor: float | None = None,
        stream: _Stream = None,
    ) -> _Done:
        """The root's output becomes the reduction of all inputs. `factor` goes with premul_sum."""

    def all_reduce(
        self,
        input: _Array,
        output: _Array | None = None,
        *,
        op: _Op = "sum",
        factor: float | None = None,
        stream: _Stream = None,
    ) -> _Done:
        """Every output becomes the reduction of all inputs, with the same bits. Without an output: in place."""

    def reduce_scatter(
        self, input: _Array, output: _Array, *, op: _Op = "sum", factor: float | None = None, stream: _Stream = None
    ) -> _Done:
        """Rank k's output becomes block k of the reduction of all inputs."""

    def all_gather(self, input: _Array, output: _Array, *, stream: _Stream = None) -> _Done:
        """Block k of every output becomes rank k's input."""

    def all_to_all(self, input: _Array, output: _Array, *, stream: _Stream = None) -> _Done:
        """Block j of rank k's output becomes block k of rank j's input."""

    def scatter_v(
        self,
        input: _Array | None,
        counts: _PerRank | None,
        output: _Array,
        root: int,
        *,
        offsets: _PerRank | None = None,
        stream: _Stream = None,
    ) -> _Done: ...
    def gather_v(
        self,
        input: _Array,
        output: _Array | None,
        counts: _PerRank | None,
        root: int,
        *,
        offsets: _PerRank | None = None,
        stream: _Stream = None,
    ) -> _Done: ...
    def reduce_scatter_v(
        self,
        input: _Array,
        counts: _PerRank,
        output: _Array,
        *,
        offsets: _PerRank | None = None,
        op: _Op = "sum",
        factor: float | None = None,
        stream: _Stream = None,
    ) -> _Done: ...
    def all_gather_v(
        self,
        input: _Array,
        output: _Array,
        counts: _PerRank,
        *,
        offsets: _PerRank | None = None,
        stream: _Stream = None,
    ) -> _Done: ...
    def all_to_all_v(
        self,
        input: _Array,
        input_counts: _PerRank,
        output: _Array,
        output_counts: _PerRank,
        *,
        input_offsets: _PerRank | None = None,
        output_offsets: _PerRank | None = None,
        stream: _Stream = None,
    ) -> _Done: ...
    def send(self, input: _Array, destination: int, tag: int = 0, *, stream: _Stream = None) -> _Done:
        """Completes once the input may be reused. Messages between two ranks that share a tag arrive in order."""

    def recv(self, output: _Array, source: int, tag: int = 0, *, stream: _Stream = None) -> _Got:
        """Takes the first message that matches. Its type and count must be those of the output."""

class Starter(Calls[Request, Request]):
    def __call__(self, batch: Batch, *, stream: _Stream = None) -> list[Request]:
        """Starts every call of the batch, or none if one is refused."""

class Compressed(Calls[None, Received]):
    @property
    def start(self) -> Calls[Request, Request]:
        """The same calls, each returning a Request at once."""

class Communicator(Calls[None, Received]):
    """A group of ranks. Its calls block, and take effect in the order made. Any thread may make them."""

    timeout: float
    """How many seconds a call may go without progress before it fails."""

    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def job_ranks(self) -> list[int]: ...
    @property
    def name(self) -> str: ...
    @property
    def error(self) -> Error | None:
        """The error that broke this communicator, if one has."""

    @property
    def start(self) -> Starter:
        """The same calls, each returning a Request at once, as in `world.start.all_reduce(x)`."""

    @overload
    def all_reduce(self, input: float, *, op: _Op = "sum") -> float: ...
    @overload
    def all_reduce(self, input: complex, *, op: _Op = "sum") -> complex: ...
    @overload
    def all_reduce(
        self,
        input: _Array,
        output: _Array | None = None,
        *,
        op: _Op = "sum",
        factor: float | None = None,
        stream: _Stream = None,
    ) -> None:
        """Of a plain number, it returns the result."""

    def compressed(
        self, compression: Literal["none", "bf16", "fp8", "int8"], *, residual: _Array | None = None
    ) -> Compressed:
        """The same calls, with `compression` in place of the setting, as in `world.compressed("int8").all_reduce(x)`.

        A reduction adds to `residual`, float32 of its input's size, what this rank's rounding took from the sum.
        """

    def broadcast_object(self, value: object = None, root: int = 0) -> Any: ...
    def scatter_object(self, values: Iterable[object] | None = None, root: int = 0) -> Any: ...
    def gather_object(self, value: object, root: int = 0) -> list[Any] | None: ...
    def all_gather_object(self, value: object) -> list[Any]: ...
    def send_object(self, value: object, destination: int, tag: int = 0) -> None: ...
    def recv_object(self, source: int, tag: int = 0, *, status: bool = False) -> Any: ...
    def isend(self, input: _Array, destination: int, tag: int = 0, *, stream: _Stream = None) -> Request: ...
    def irecv(self, output: _Array, source: int, tag: int = 0, *, stream: _Stream = None) -> Request: ...
    def run(self, batch: Batch, *, stream: _Stream = None) -> None:
        """Starts the batch and waits for all of it or, on a device, enqueues it."""

    def prepare_device(self) -> None:
        """Collective. Ties the communicator to the current CUDA device, as its first device collective would."""

    def split(self, colour: int | None, key: int = 0, *, name: str = "") -> Communicator | None:
        """Collective. Ranks of one colour form a group, ordered by key and then by rank. None joins no group."""

    def subgroup(self, ranks: Sequence[int], *, name: str = "") -> Communicator:
        """A group of the listed ranks, in that order. Those ranks call it, with the same list, and no others."""

    def shrink(self, exclude: Sequence[int] = ()) -> Communicator:
        """A new communicator of the ranks that survive, in the same order. They all call it, and all get one answer.

        This one may be broken, and stays as it is. The ranks in `exclude`, the same for all callers, do not call it.
        """

    def invite(self, newcomers: int = 1) -> str:
        """Not collective. A text with which that many processes can join(), once. It holds a secret."""

    def grow(self, invitation: str | None = None) -> Communicator:
        """Collective. A new communicator of these ranks and then the newcomers. One rank at least passes the text."""

    def ranks_in(self, other: Communicator) -> list[int]:
        """For each rank of this communicator, its rank in `other`, or -1 if it has none there. Not collective."""

    def ledger(self) -> Ledger:
        """What this rank's calls on this communicator have cost."""

    def stragglers(self) -> list[Straggler]:
        """The ranks that the others keep waiting for, here or in a subgroup, the costliest first. Not collective."""

    def abort(self, reason: str = "") -> None:
        """Fails every pending and later call, on all ranks."""

    def close(self) -> None:
        """Not collective. Calls that are still pending get half a second, then fail with Aborted."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

class Straggler:
    @property
    def rank(self) -> int: ...
    @property
    def job_rank(self) -> int: ...
    @property
    def host(self) -> str: ...
    @property
    def cause(self) -> Literal["late", "link"]: ...
    @property
    def share(self) -> float:
        """The share of the time, from 0 to 1, that the others lose to it."""

    @property
    def window_seconds(self) -> float: ...
    @property
    def group(self) -> str:
        """The name of the group in which they wait."""

    @property
    def description(self) -> str: ...

class Traffic:
    @property
    def bytes_sent(self) -> int: ...
    @property
    def bytes_received(self) -> int: ...

class _Totals:
    @property
    def calls(self) -> int: ...
    @property
    def steps(self) -> int:
        """Rounds of communication."""

    @property
    def bytes_sent(self) -> int: ...
    @property
    def bytes_received(self) -> int: ...
    @property
    def within_host(self) -> Traffic: ...
    @property
    def between_hosts(self) -> Traffic: ...
    @property
    def seconds(self) -> float:
        """While the calls ran."""

    @property
    def blocked_seconds(self) -> float:
        """The part of that for which a caller waited."""

    @property
    def hidden(self) -> float:
        """The share of the time, from 0 to 1, that overlap hid."""

class LedgerEntry(_Totals):
    """One rank's totals for one collective and algorithm."""

    @property
    def collective(self) -> str: ...
    @property
    def algorithm(self) -> str: ...

class Ledger(_Totals):
    """Totals so far or, as a context manager, those of its block. It prints as a table."""

    @property
    def entries(self) -> list[LedgerEntry]: ...
    def __getitem__(self, collective: str, /) -> Ledger:
        """Only one collective, as in `book["all_reduce"]`."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
