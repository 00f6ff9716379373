"""Runs one load at a time, on several GPUs at once."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import combinations
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia.cuda import Context, Device, OutOfMemoryError
from aliquot.drivers.nvidia.nvml import Nvml
from aliquot.monitor.load.catalog import Load
from aliquot.monitor.load.work import PERIOD_S, Bench, UnavailableError, Work

_TICK_S = 0.2


class Course(NamedTuple):
    duration_s: float
    level: float  # from 0 to 1
    ramp: bool  # rise to the level from 0

    def level_at(self, elapsed_s: float) -> float:
        if not self.ramp:
            return self.level
        return self.level * min(1, (elapsed_s + PERIOD_S) / self.duration_s)


class Outcome(Struct, frozen=True):
    load: str
    field: int
    gpu: int
    peer: int | None = None
    seconds: float = 0
    copied_bytes: int = 0
    skipped: str | None = None  # why


class Runner:
    def __init__(self, devices: Sequence[Device], course: Course) -> None:
        self.course = course
        self.stopping = False  # A plain flag, since a signal handler may take no lock.
        self._contexts = [_open(device) for device in devices]

    def close(self) -> None:
        for context in self._contexts:
            context.close()

    def run(self, load: Load, tick: Callable[[float], None]) -> list[Outcome]:
        """`tick` is given the seconds so far, a few times a second."""
        places = _pairs(self._contexts) if load.paired else [(context, None) for context in self._contexts]
        began = time.monotonic()
        with ThreadPoolExecutor(len(places)) as pool:
            futures = [pool.submit(self._drive, load, context, peer) for context, peer in places]
            try:
                while wait(futures, timeout=_TICK_S, return_when=FIRST_EXCEPTION).not_done and not self.stopping:
                    for future in futures:
                        if future.done():
                            future.result()  # raises if it failed
                    tick(time.monotonic() - began)
            except BaseException:
                self.stopping = True
                raise
        return [future.result() for future in futures]

    def _drive(self, load: Load, context: Context, peer: Context | None) -> Outcome:
        outcome = Outcome(load.name, load.field, gpu=context.device.ordinal, peer=peer.device.ordinal if peer else None)
        try:
            with ExitStack() as held:
                work = load.prepare(Bench(context, peer, held))
                seconds, copied_bytes = self._follow_course(work)
                return replace(outcome, seconds=seconds, copied_bytes=copied_bytes)
        except UnavailableError as reason:
            return replace(outcome, skipped=str(reason))
        except OutOfMemoryError:
            return replace(outcome, skipped="no device memory is free")
        except DriverError as error:
            raise DriverError(f"{load.name} on GPU {context.device.ordinal}: {error}") from None

    def _follow_course(self, work: Work) -> tuple[float, int]:
        """Work one period after another. Return the seconds that it took, and the bytes that were copied."""
        copied_bytes = 0
        began = time.monotonic()
        due = began
        while True:
            elapsed_s = time.monotonic() - began
            if self.stopping or elapsed_s >= self.course.duration_s:
                return elapsed_s, copied_bytes
            copied_bytes += work(self.course.level_at(elapsed_s))
            # A late period is made up for, but a long stall is not followed by a burst.
            due = max(due + PERIOD_S, time.monotonic() - 2 * PERIOD_S)
            time.sleep(max(0, due - time.monotonic()))


def _open(device: Device) -> Context:
    device.sleep_while_waiting()
    try:
        return Context(device)
    except OutOfMemoryError:
        raise DriverError(
            f"GPU {device.ordinal} has no room for a CUDA context. Free some memory, or take a slice of 1Gi or more."
        ) from None


def _pairs(contexts: list[Context]) -> list[tuple[Context, Context | None]]:
    """Pair each GPU with one that NVLink joins it to, or with None. CUDA's own peer access would count PCIe too."""
    pairs: list[tuple[Context, Context | None]] = []
    alone = list(contexts)
    if len(contexts) > 1:
        nvml = Nvml()
        indices = {nvml.gpu(index).uuid: index for index in range(nvml.count())}
        known = [context for context in contexts if context.device.uuid in indices]
        for first, second in combinations(known, 2):
            are_free = first in alone and second in alone
            if are_free and nvml.linked(indices[first.device.uuid], indices[second.device.uuid]):
                pairs.append((first, second))
                alone.remove(first)
                alone.remove(second)
    return pairs + [(context, None) for context in alone]
