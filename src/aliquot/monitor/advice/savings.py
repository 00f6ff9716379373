"""How many devices the suggested requests would free, found by placing them. No I/O."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.model.device import Device
from aliquot.model.request import ContainerRequest, JobRequest, Request
from aliquot.model.use import Use
from aliquot.monitor.advice.runs import Run, covered_s
from aliquot.monitor.advice.sizing import Advice, chip_of
from aliquot.placement.fleet import Fleet, Node
from aliquot.placement.placer import Placer
from aliquot.placement.policy import POLICIES
from aliquot.vendors.ascend.kinds import chips_in, offer_npu
from aliquot.vendors.nvidia.kinds import NVIDIA, offer_gpu

HOURS_A_MONTH = 730


class Pool(Struct):
    """The devices of one model in one cluster, at their busiest."""

    cluster: str
    model: str
    held: int
    needed_as_asked: int  # if today's requests were packed afresh
    needed: int
    freed: int
    occupancy: float  # the mean number held, as a share of the most
    price_per_hour: float | None = None
    saving_per_month: float | None = None


class _Job(NamedTuple):
    run: Run
    asked: Request
    suggested: Request


def pools(runs: Sequence[Run], advice: Mapping[str, Advice], config: Config) -> Iterator[Pool]:
    """Runs that have no advice take their room as they are."""
    span_s = max((run.ended for run in runs), default=0) - min((run.began for run in runs), default=0)
    by_pool: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        by_pool[run.cluster, _first(run).model].append(run)
    for (cluster, model), own in sorted(by_pool.items()):
        if (device := _device(model, [use for run in own for use in run.devices.values()], config)) is None:
            continue
        jobs = [_job(run, advice.get(run.workload), device, config) for run in own]
        moments = _busiest(jobs, device)
        as_asked, needed = (
            max(_pack([getattr(job, which) for job in moment], device, config) for moment in moments)
            for which in ("asked", "suggested")
        )
        held = (
            max(len({id for job in moment for id in job.run.devices}) for moment in moments)
            if own[0].are_devices_named
            else as_asked
        )
        by_device: dict[str, list[Run]] = defaultdict(list)
        for run in own:
            for id in run.devices:
                by_device[id].append(run)
        occupancy = round(min(1, sum(map(covered_s, by_device.values())) / (span_s * held or 1)), 2)
        yield Pool(cluster, model, held, min(held, as_asked), min(held, needed), max(0, held - needed), occupancy)


def _first(run: Run) -> Use:
    return next(iter(run.devices.values()))


def _device(model: str, uses: Sequence[Use], config: Config) -> Device | None:
    """None if nothing says how large it is."""
    if chip := chip_of(model, config):
        return offer_npu(config.offer, "", model, 0, chip)
    sizes = [use.device_mib for use in uses if use.device_mib]
    return offer_gpu(config.offer, "", model, 0, min(sizes)) if sizes else None


def _job(run: Run, advice: Advice | None, device: Device, config: Config) -> _Job:
    use, count = _first(run), len(run.devices)

    def request(memory_mib: int | None, cores: int) -> Request:
        if device.kind != NVIDIA:
            template = chips_in(config.kinds)[device.kind].covering(memory_mib or device.memory_mib, cores)
            if template is None or count > 1:
                return Request(device.kind, count)
            return Request(device.kind, 1, template.memory_mib, cores=cores, template=template.name)
        # With no cap it reserves no compute, but what it uses is not there for others, and may be all of it.
        cores = cores or math.ceil(
            max(100 if each.mean_cores is None else each.mean_cores for each in run.devices.values())
        )
        return Request(NVIDIA, count, min(memory_mib or device.memory_mib, device.memory_mib), cores=min(cores, 100))

    asked = request(use.memory_mib, use.cores)
    return _Job(run, asked, request(size.memory_mib, size.cores) if advice and (size := advice.suggested) else asked)


def _busiest(jobs: Sequence[_Job], device: Device) -> list[list[_Job]]:
    """The jobs that ran together when devices, slots, memory or compute were most in demand, before or after."""
    events = sorted(
        (time, sign, at)
        for at, job in enumerate(jobs)
        for time, sign in ((job.run.began, 1), (max(job.run.ended, job.run.began + 1e-3), -1))
    )
    holders: Counter[str] = Counter()
    totals, peaks = [0] * 10, [(0, 0.0)] * 11
    for time, sign, at in events:
        job = jobs[at]
        sizes = [*_weights(job.asked, device), *_weights(job.suggested, device)]
        totals = [total + sign * size for total, size in zip(totals, sizes, strict=True)]
        for id in job.run.devices:
            holders[id] += sign
            if not holders[id]:
                del holders[id]
        if sign > 0:
            peaks = [max(peak, (total, time)) for peak, total in zip(peaks, (*totals, len(holders)), strict=True)]
    times = {time for total, time in peaks if total}
    return [[job for job in jobs if job.run.began <= time < max(job.run.ended, job.run.began + 1e-3)] for time in times]


def _weights(request: Request, device: Device) -> list[int]:
    """Slots, memory, compute, and whether it is too large to go two or three to a device."""
    share = max(request.memory_on(device) / device.memory_mib, request.cores / 100)
    return [
        request.count * each for each in (1, request.memory_on(device), request.cores, share > 1 / 2, share > 1 / 3)
    ]


def _pack(requests: list[Request], device: Device, config: Config) -> int:
    """Best fit, largest first. Devices are added only when a request fits on none so far."""
    fleet = Fleet(config)
    placer = Placer(fleet, POLICIES["binpack"])
    requests.sort(
        key=lambda each: (each.count, max(each.memory_on(device) / device.memory_mib, each.cores / 100)), reverse=True
    )
    count = 0
    for number, request in enumerate(requests):
        demand = JobRequest((ContainerRequest("", request),))
        if (holding := placer.place(demand)) is None:
            count += request.count
            fleet.set_node(
                Node(str(number), tuple(replace(device, id=str(at), index=at) for at in range(request.count)))
            )
            holding = placer.place(demand)
        if holding:
            fleet.hold(str(number), holding)
    return count
