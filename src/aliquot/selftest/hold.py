"""Chooses an idle device of each kind, and keeps jobs and pods off it."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from aliquot.drivers import procfs
from aliquot.drivers.ascend.scanner import npus_in
from aliquot.drivers.base import Scan
from aliquot.drivers.nvidia.scanner import EXCLUSIVE
from aliquot.host.ledger import Ledger, Transaction
from aliquot.host.machine import Machine
from aliquot.host.queue import next_turn
from aliquot.model.device import Device
from aliquot.model.grant import Slice
from aliquot.model.request import Request
from aliquot.selftest.nvidia.idle import gpu_use, npu_use
from aliquot.support.errors import InputError
from aliquot.support.native import GRANT_FILE, LIMITER, POD_LIMITER_DIR
from aliquot.vendors.nvidia.kinds import NVIDIA
from aliquot.vendors.nvidia.runtime import GPU_VARIABLE

if TYPE_CHECKING:
    from aliquot.selftest.node import ClusterNode

# What is held together: a GPU, or the chips of one Ascend card, since slicing one of those constrains the other.
Card = list[Device]


class Hold(NamedTuple):
    devices: dict[str, Device]  # the one to test, by its kind
    refusals: dict[str, str]  # why no device of a kind could be had
    keep: Callable[[], None]  # raises DisturbedError once the devices are no longer the selftest's


def device_name(device: Device) -> str:
    return f"GPU {device.index}" if device.kind == NVIDIA else f"chip {device.index}"


def refuse_wrong_place() -> None:
    if (POD_LIMITER_DIR / GRANT_FILE).exists() or LIMITER in os.environ.get("LD_PRELOAD", ""):
        raise InputError("this is inside a slice, and the selftest takes its own device. Run the command by itself.")
    if "SLURM_JOB_ID" not in os.environ and _has_slurm_jobs():
        raise InputError(
            "Slurm has jobs on this machine, and may have granted them any device. "
            "Run it as a job: srun --gres=gpu:1 aliquot selftest"
        )


def _has_slurm_jobs() -> bool:
    """A Slurm that runs inside a container, and so in a deeper pid namespace, has only that container's devices."""

    def depth(pid: int) -> int:
        found = re.search(rb"\nNSpid:(.*)", procfs.read(pid, "status"))
        return len(found[1].split()) if found else 1

    steps = [pid for pid in procfs.pids() if procfs.read(pid, "comm") == b"slurmstepd\n"]
    return any(depth(pid) == depth(os.getpid()) for pid in steps)


@contextmanager
def hold_idle_devices(scan: Scan, devices: list[Device], node: "ClusterNode | None") -> Iterator[Hold]:
    reasons = _left_out_by_variables()
    if node is not None:
        reasons |= node.unavailable([device.id for device in devices])
    held: dict[str, Card] = {}
    refusals = {}
    with ExitStack() as stack:
        for kind in dict.fromkeys(device.kind for device in devices):
            why_not = []
            for card in _cards([device for device in devices if device.kind == kind], scan):
                reason = _why_not(card, reasons, scan) or _hold_in_ledger(card, stack)
                if reason is None:
                    held[kind] = card
                    break
                why_not.append(reason)
            else:
                refusals[kind] = "; ".join(why_not)
        keep = _nothing_to_keep
        if node is not None and held:
            stack.enter_context(node.holding([device.id for card in held.values() for device in card]))
            keep = node.keep
        yield Hold({kind: card[0] for kind, card in held.items()}, refusals, keep)


def _nothing_to_keep() -> None:
    """The ledger's hold lasts as long as this process."""


def _cards(devices: list[Device], scan: Scan) -> list[Card]:
    cards: dict[object, Card] = {}
    for device in devices:
        npu = npus_in(scan).get(device.id)
        cards.setdefault(npu.address.card if npu else device.id, []).append(device)
    return list(cards.values())


def _left_out_by_variables() -> dict[str, str]:
    machine = Machine()
    reasons = {}
    for noun in ("GPU", "NPU"):
        try:
            allowed = machine.allowed(noun, os.environ)
        except InputError:
            allowed = []
        for device in machine.allowed(noun, {}):
            if device not in allowed:
                reasons[device.id] = "the visible-devices variable leaves it out"
    if "SLURM_JOB_ID" in os.environ and (GPU_VARIABLE not in os.environ or "SLURM_SHARDS_ON_NODE" in os.environ):
        reasons |= {gpu.id: "Slurm has not given all of it to this job" for gpu in machine.allowed("GPU", {})}
    return reasons


def _why_not(card: Card, reasons: dict[str, str], scan: Scan) -> str | None:
    for device in card:
        if not device.healthy:
            reason: str | None = device.notes[0].removeprefix("unhealthy: ")
        elif EXCLUSIVE in device.notes:
            reason = f"it is {EXCLUSIVE}"
        elif device.id in reasons:
            reason = reasons[device.id]
        elif device.kind == NVIDIA:
            reason = gpu_use(device)
        else:
            reason = npu_use(npus_in(scan)[device.id])
        if reason is not None:
            return f"{device_name(device)}: {reason}"
    return None


def _hold_in_ledger(card: Card, stack: ExitStack) -> str | None:
    """As a job that has the whole card, which `aliquot jobs` lists and `aliquot cancel` ends. Returns why not."""
    with Ledger().transaction() as book:
        reason = _wanted_by_job(card, book)
        if reason is not None:
            return reason
        request, ids = Request(card[0].kind, len(card)), frozenset(device.id for device in card)
        job, lock = book.submit(next_turn(book.jobs, os.getuid()), ["aliquot", *sys.argv[1:]], request, ids)
        stack.callback(os.close, lock)
        os.write(lock, str(os.getpid()).encode())  # The workers then count as this job's processes.
        book.start(job, tuple(Slice(each.id, each.kind, each.index, each.memory_mib, 100) for each in card))
    return None


def _wanted_by_job(card: Card, book: Transaction) -> str | None:
    for device in card:
        for job in book.jobs:
            if any(piece.id == device.id for piece in job.slices):
                return f"{device_name(device)}: it is granted to job {job.id}"
            if not job.slices and device.id in job.candidates:
                return f"{device_name(device)}: job {job.id} is waiting for it"
    return None
