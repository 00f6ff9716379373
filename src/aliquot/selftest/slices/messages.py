"""What the selftest and its workers say to each other, as one line of JSON each."""

from typing import Annotated, Any

from msgspec import Meta, Struct

CHUNK_MIB = 32  # what a worker allocates at a time: the step by which the driver's pools grow

Real = Annotated[float, Meta(ge=-1e18, le=1e18)]  # Sums of these stay finite.
Progress = list[tuple[Real, Real]]  # the monotonic clock, and the seconds of work that had finished by then
Gaps = list[tuple[Real, Real]]  # the start and the end of each, in microseconds


class Request(Struct, frozen=True):
    function: str
    arguments: list[Any]


class Reply(Struct, frozen=True):
    result: Any = None
    error: str | None = None
    unsupported: bool = False  # the driver or the machine lacks what the request needs


class Filled(Struct, frozen=True):
    total_mib: Annotated[int, Meta(ge=0, le=2**53)]  # the device's size, as the program sees it
    held_mib: int
    refusal: str | None  # None if it got all that it asked for


class KernelName(Struct, frozen=True):
    """Where a call gave no name, its error stands there in brackets."""

    by_function: str  # from cuFuncGetName
    by_kernel: str  # from cuKernelGetName
    grid: list[int]
    block: list[int]
