"""Takes a job from its request, through the queue, to its exit status."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.drivers.procfs import user_name
from aliquot.host.child import PASSED_ON, hold_signals
from aliquot.host.environment import is_in_a_slice, job_environment
from aliquot.host.history import MOST_NAME_CHARACTERS, name_of, remember
from aliquot.host.keeper import run_kept
from aliquot.host.ledger import Job, Ledger, LedgerBusyError, Transaction
from aliquot.host.machine import NPU_VARIABLE, Machine
from aliquot.host.meter import Meter
from aliquot.host.queue import decide, machine_state, next_turn, slices_for
from aliquot.host.state import open_to_all
from aliquot.drivers.nvidia.visible import VisibleAs, gpu_variables
from aliquot.model.device import Device
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.grant import CorePolicy, Slice
from aliquot.model.request import Request
from aliquot.model.use import USE_VERSION, JobUse
from aliquot.placement.reasons import describe_device_failure, describe_request
from aliquot.support.errors import AliquotError, InputError
from aliquot.support.native import GRANT_FILE, POD_LIMITER_DIR
from aliquot.support.text import printable
from aliquot.vendors.nvidia.kinds import NVIDIA

_POLL_S = 0.1
_RESCAN_S = 2
_FRONT = 8
_ABSENT_S = 15  # A waiter that has been stopped for this long keeps its turn, but no longer holds others up.


class BusyError(AliquotError):
    exit_status = 75  # EX_TEMPFAIL


class Ask(NamedTuple):
    gpus: int | None = None
    npus: int | None = None
    memory_mib: int | None = None
    cores: int | None = None
    core_policy: CorePolicy = "hard"
    wait: bool = True
    name: str | None = None
    record: Path | None = None
    visible_as: VisibleAs = "auto"


def run_job(command: Sequence[str], ask: Ask, say: Callable[[str], None]) -> int:
    if (POD_LIMITER_DIR / GRANT_FILE).exists():
        raise InputError("this container already has a slice. Run the command by itself.")
    if is_in_a_slice():
        raise InputError("this job already has a slice, and sees nothing beyond it. Run the command by itself.")
    mask = hold_signals()
    machine, ledger = Machine(), Ledger()
    request, devices = _request(ask, machine, say)
    ticket = _Ticket(ledger, machine, ask.core_policy)
    with ledger.transaction() as book:
        job, lock = book.submit(next_turn(book.jobs, os.getuid()), command, request, frozenset(d.id for d in devices))
        obstacle = ticket.try_start(job, book)
    if obstacle is not None:
        why = f"needs {describe_request(request, Config())}: {obstacle}"
        if not ask.wait:
            raise BusyError(f"busy: the job {why}. Leave out --no-wait to queue.")
        say(f"job {job.id} is waiting. It {why}. See aliquot jobs.")
        while obstacle is not None:
            if interrupted := ticket.wait_for_change(job, lock):
                return 128 + interrupted
            with suppress(LedgerBusyError), ledger.transaction() as book:
                obstacle = ticket.try_start(job, book)
        say(f"job {job.id} has started.")
    environment = ticket.environment(job, command, ask.visible_as, say)
    began, meter = time.time(), Meter(replace(job, slices=ticket.slices), ledger, machine)
    status = run_kept(command, environment, mask, lock, meter.start)
    name = (printable(ask.name) if ask.name else name_of(command))[:MOST_NAME_CHARACTERS]
    _record(JobUse(USE_VERSION, user_name(os.getuid()), name, began, status, meter.finish()), ask.record, say)
    return status


def _record(use: JobUse, path: Path | None, say: Callable[[str], None]) -> None:
    """The job's exit status is its own, whatever goes wrong here."""
    try:
        if path:
            path.write_bytes(msgspec.json.encode(use) + b"\n")
    except OSError as error:
        say(f"--record: {path}: {error.strerror}.")
    try:
        remember(use)
    except AliquotError as error:
        say(f"the job's use is not in the history: {error}.")


def _request(ask: Ask, machine: Machine, say: Callable[[str], None]) -> tuple[Request, list[Device]]:
    has_gpus = any(device.kind == NVIDIA for device in machine.scan.devices)
    devices = machine.allowed(has_gpus and ask.npus is None, os.environ)
    if not devices:
        wanted = "Ascend chip" if ask.npus else "GPU or Ascend chip"
        hint = "; ".join(machine.scan.problems) or "To try without one: aliquot sim -- aliquot run ..."
        raise InputError(f"no {wanted} found. {hint}")
    count, kind = ask.npus or ask.gpus or 1, devices[0].kind
    if chip := machine.chips.get(kind):
        if ask.memory_mib or ask.cores:
            say("Ascend chips are given whole here, since a vNPU needs a container.")
        if chip.paired and count % 2:
            say(f"whole {kind} chips come in pairs, so the job gets {count + 1}.")
        request = Request(kind, count + count % 2 * chip.paired, ask.memory_mib)
    elif ask.memory_mib is None:
        request = Request(kind, count, memory_percent=ask.cores or 100, cores=100 if ask.cores is None else ask.cores)
    else:
        request = Request(kind, count, ask.memory_mib, cores=ask.cores or 0)

    misfit = slices_for(machine_state(tuple(devices)), request, frozenset(device.id for device in devices))
    if isinstance(misfit, DeviceFitFailure):
        largest = max(device.memory_mib for device in devices)
        why = (
            f"the largest has {largest} MiB"
            if misfit.reason == Reason.CardInsufficientMemory
            else describe_device_failure(misfit)
        )
        wanted = describe_request(request, Config())
        raise InputError(f"this machine can never fit {wanted}: {why}. See aliquot devices.")
    return request, devices


def _ending_signal(timeout_s: float) -> int | None:
    """A blocked signal is delivered even if it is ignored, as SIGHUP is under nohup."""
    received = signal.sigtimedwait(PASSED_ON, timeout_s)
    return received.si_signo if received and signal.getsignal(received.si_signo) != signal.SIG_IGN else None


class _Ticket:
    def __init__(self, ledger: Ledger, machine: Machine, core_policy: CorePolicy) -> None:
        self._ledger = ledger
        self._machine = machine
        self._core_policy = core_policy
        self._others: list[Job] = []
        self._limiter: Path | None = None
        self.slices: tuple[Slice, ...] = ()

    def try_start(self, job: Job, book: Transaction) -> str | None:
        """Returns why the job has to wait, or None if it has its slices."""
        if not any(other.id == job.id for other in book.jobs):
            raise AliquotError(f"job {job.id} is no longer in the ledger. Run it again.")
        recently = time.time() - _ABSENT_S
        self._others = [o for o in book.jobs if o.slices or self._ledger.folder(o.id).touched_at() > recently]
        slices = decide(job, self._others, self._machine.without_jobs(book.jobs, self._ledger))
        if isinstance(slices, str):
            return slices
        book.start(job, slices)
        self.slices = slices
        self._limiter = self._install_limiter(job)
        return None

    def wait_for_change(self, job: Job, lock: int) -> int | None:
        """Until a job has gone, or other programs may have. Returns the number of a signal that ends the wait."""
        # The further back in the queue, the less often: a hundred waiters must not take the jobs' CPUs.
        ahead = [other for other in self._others if not other.slices and (other.turn, other.id) < (job.turn, job.id)]
        watched = [self._ledger.folder(other.id) for other in self._others if other.slices and len(ahead) < _FRONT]
        watched += [self._ledger.folder(other.id) for other in ahead[:_FRONT] if len(ahead) < 2 * _FRONT]
        pause_s = _POLL_S if watched else _RESCAN_S
        deadline = time.monotonic() + _RESCAN_S * max(1, len(ahead) / _FRONT)
        while all(folder.is_alive() for folder in watched):
            os.utime(lock)
            if number := _ending_signal(pause_s):
                return number
            if time.monotonic() > deadline:
                self._machine.rescan()
                break
        return _ending_signal(0)

    def environment(
        self, job: Job, command: Sequence[str], visible_as: VisibleAs, say: Callable[[str], None]
    ) -> dict[str, str]:
        """It may have to ask CUDA, which is too slow for a transaction."""
        gpus = [piece for piece in self.slices if piece.kind == NVIDIA]
        variables = {"ALIQUOT_JOB_ID": str(job.id)}
        variables |= gpu_variables(gpus, visible_as, command, self._machine.gpu_count(), say)
        if self._machine.scan.npus:
            npus = sorted(self._machine.number(piece) for piece in self.slices if piece.kind != NVIDIA)
            variables[NPU_VARIABLE] = ",".join(map(str, npus))
        if self._limiter is None:
            return job_environment(variables, [])
        try:
            with open_to_all():
                libraries = self._ledger.folder(job.id).install_inheritance(self._limiter, variables)
        except OSError as error:
            raise AliquotError(f"{self._limiter.parent}: {error.strerror}.") from None
        return job_environment(variables, libraries)

    def _install_limiter(self, job: Job) -> Path | None:
        if job.request.kind != NVIDIA:
            return None
        folder = self._ledger.folder(job.id)
        sizes_mib = {device.id: device.memory_mib for device in self._machine.scan.devices}
        # A job that asked for whole GPUs may have been given less than their size, beside a desktop.
        is_whole = job.request.memory_mib is None and job.request.cores == 100
        fills_them = all(piece.memory_mib >= sizes_mib[piece.id] and piece.cores in (0, 100) for piece in self.slices)
        if not is_whole and not fills_them:
            return folder.install_limiter(self.slices, self._core_policy)
        if len(self.slices) == self._machine.gpu_count():
            return None
        whole = tuple(replace(piece, memory_mib=sizes_mib[piece.id], cores=100) for piece in self.slices)
        return folder.install_guard(whole, self._core_policy)
