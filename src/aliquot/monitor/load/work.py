"""The ways to keep a GPU at a level: kernels of a measured length, and copies."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from ctypes import c_uint64
from typing import NamedTuple

from aliquot.drivers.nvidia.cuda import Attribute, Context, Event, Memory, Module, OutOfMemoryError, PinnedMemory
from aliquot.monitor.load import ptx
from aliquot.support.quantity import MIB

PERIOD_S = 0.05  # far shorter than a metric's sample, and far longer than a launch

_WARP_THREADS = 32
_BLOCK_THREADS = 256
_FIRST_REPEATS = 16  # few enough for any GPU, to get a first idea of its rate
_RATES_KEPT = 40
_SHORTEST_LAUNCH_S = 1e-5
_SWEPT_BYTES = 1024 * MIB  # many times any L2 cache
_COPIED_BYTES = 32 * MIB

# Does one period's work at a level above 0 and up to 1, and returns the bytes that it copied.
Work = Callable[[float], int]


class UnavailableError(Exception):
    """This GPU can't run that load, for the reason given."""


class Bench(NamedTuple):
    """What a load runs on. Whatever it takes goes on `held`, and is given back when it ends."""

    context: Context
    peer: Context | None
    held: ExitStack

    def memory(self, context: Context, most_bytes: int) -> Memory:
        """Allocate a power of two, and at most half of what is free, since others may share the slice."""
        room_bytes = max(min(most_bytes, context.free_bytes() // 2), MIB)
        size_bytes = 2 ** (room_bytes.bit_length() - 1)
        return self.held.enter_context(closing(Memory(context, size_bytes)))


class _TimedKernel:
    """Runs for as long as asked. How fast it repeats depends on the GPU and its clocks, so that is measured."""

    def __init__(self, bench: Bench, source: ptx.Source, *arguments: int) -> None:
        context = bench.context
        self._context = context
        if context.device.architecture < source.architecture:
            raise UnavailableError(f"needs compute capability {source.architecture / 10} or newer")
        self.sms = context.device.attribute(Attribute.MULTIPROCESSOR_COUNT)
        blocks_per_sm = context.device.attribute(Attribute.MAX_THREADS_PER_MULTIPROCESSOR) // _BLOCK_THREADS
        self.most_blocks = self.sms * blocks_per_sm
        module = bench.held.enter_context(closing(Module(context, source.text.encode())))
        self._kernel = module.kernel(source.name)
        self._arguments = [c_uint64(value) for value in arguments]
        self._start = bench.held.enter_context(closing(Event(context)))
        self._end = bench.held.enter_context(closing(Event(context)))
        self._rates: deque[float] = deque(maxlen=_RATES_KEPT)  # in repeats a second

    def run(self, blocks: int, threads: int, seconds: float) -> int:
        """Launch it once. Return 0, the bytes that it copied, as a Work does."""
        if not self._rates:
            self._time(blocks, threads, _FIRST_REPEATS)
            self._time(blocks, threads, round(max(self._rates) * PERIOD_S / 50))  # a short one, for a better idea
        # Neighbours and the limiter only ever make a launch seem slower, so the fastest is the truest.
        self._time(blocks, threads, round(max(self._rates) * seconds))
        return 0

    def _time(self, blocks: int, threads: int, repeats: int) -> None:
        repeats = max(1, repeats)
        self._start.record()
        self._kernel.launch([max(1, blocks)], [threads], c_uint64(repeats), *self._arguments)
        self._end.record()
        self._context.synchronize()
        self._rates.append(repeats / max(self._end.seconds_since(self._start), _SHORTEST_LAUNCH_S))


def share_of_time(bench: Bench) -> Work:
    kernel = _TimedKernel(bench, ptx.SPIN)
    return lambda level: kernel.run(1, _WARP_THREADS, level * PERIOD_S)


def share_of_sms(bench: Bench) -> Work:
    kernel = _TimedKernel(bench, ptx.SPIN)
    return lambda level: kernel.run(round(level * kernel.sms), _WARP_THREADS, PERIOD_S)


def share_of_warps(bench: Bench) -> Work:
    kernel = _TimedKernel(bench, ptx.SPIN)
    return lambda level: kernel.run(round(level * kernel.most_blocks), _BLOCK_THREADS, PERIOD_S)


def arithmetic(source: ptx.Source, bench: Bench) -> Work:
    kernel = _TimedKernel(bench, source)
    return lambda level: kernel.run(2 * kernel.sms, _BLOCK_THREADS, level * PERIOD_S)


def sweep(bench: Bench) -> Work:
    buffer = bench.memory(bench.context, _SWEPT_BYTES)
    kernel = _TimedKernel(bench, ptx.MEMORY, buffer.handle, buffer.size_bytes)
    return lambda level: kernel.run(kernel.most_blocks, _BLOCK_THREADS, level * PERIOD_S)


def _copying(copy: Callable[[], None], size_bytes: int) -> Work:
    owed_s = 0.0  # One copy can outlast a low level's part of a period.

    def work(level: float) -> int:
        nonlocal owed_s
        owed_s = max(owed_s, -PERIOD_S) + level * PERIOD_S
        copies = 0
        began = time.monotonic()
        while time.monotonic() - began < owed_s:
            copy()
            copies += 1
        owed_s -= time.monotonic() - began
        return copies * size_bytes

    return work


def over_pcie(bench: Bench, *, sending: bool) -> Work:
    buffer = bench.memory(bench.context, _COPIED_BYTES)
    try:
        host = bench.held.enter_context(closing(PinnedMemory(bench.context, buffer.size_bytes)))
    except OutOfMemoryError:
        raise UnavailableError(f"can't pin {buffer.size_bytes // MIB} MiB of the host's memory") from None
    copy = buffer.download if sending else buffer.upload
    return _copying(lambda: copy(host.handle), buffer.size_bytes)


def over_nvlink(bench: Bench, *, sending: bool) -> Work:
    if bench.peer is None:
        raise UnavailableError("needs two GPUs joined by NVLink")
    bench.context.reach(bench.peer)
    bench.peer.reach(bench.context)
    ours = bench.memory(bench.context, 2 * _COPIED_BYTES)
    theirs = bench.memory(bench.peer, 2 * _COPIED_BYTES)
    source, target = (ours, theirs) if sending else (theirs, ours)

    def copy() -> None:
        source.copy_to(target)
        source.context.synchronize()

    return _copying(copy, min(ours.size_bytes, theirs.size_bytes))
