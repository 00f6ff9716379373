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
from aliquot.monitor.advice.hardware import Hardware, MigCard, hardware_under, mig_card_of
from aliquot.monitor.advice.runs import Run, covered_s
from aliquot.monitor.advice.sizing import Advice
from aliquot.placement.fleet import Fleet, Node
from aliquot.placement.placer import Placer
from aliquot.placement.policy import POLICIES

HOURS_A_MONTH = 730
_SHORTEST_RUN_S = 1e-3  # so that one that ended as it began still counts


class Pool(Struct):
    """The devices of one model in one cluster, at their busiest. Those in MIG or soft mode are a pool of their own."""

    cluster: str
    model: str
    held: int
    needed_as_asked: int  # if today's requests were packed afresh
    needed: int
    freed: int
    occupancy: float  # the mean number held, as a share of the most
    price_per_hour: float | None = None
    saving_per_month: float | None = None
    # For GPUs in MIG mode, how many instances of each profile there are at the busiest moment.
    profiles_as_asked: dict[str, int] = {}
    profiles_needed: dict[str, int] = {}


class _Job(NamedTuple):
    run: Run
    asked: Request
    suggested: Request
    ended: float


def pools(runs: Sequence[Run], advice: Mapping[str, Advice], config: Config) -> Iterator[Pool]:
    """Runs that have no advice take their room as they are."""
    span_s = max((run.ended for run in runs), default=0) - min((run.began for run in runs), default=0)
    by_pool: dict[tuple[str, str, bool, str], list[Run]] = defaultdict(list)
    for run in runs:
        use = run.first_use()
        by_pool[run.cluster, use.model, bool(use.profile), hardware_under(use, config).mode].append(run)
    for (cluster, model, is_mig, _), its_runs in sorted(by_pool.items()):
        hardware = hardware_under(its_runs[0].first_use(), config)
        uses = [use for run in its_runs for use in run.devices.values()]
        sizes_mib = [use.device_mib for use in uses if use.device_mib]
        device = hardware.device(model, min(sizes_mib, default=None), config)
        card = mig_card_of(model, config) if is_mig else None
        if is_mig:
            device = card.device if card else None
        if device is None:
            continue
        jobs = [_job(run, advice.get(run.workload), device, hardware) for run in its_runs]
        moments = _busiest(jobs, device)
        as_asked = as_suggested = 0
        for moment in moments:
            as_asked = max(as_asked, _pack([job.asked for job in moment], device, config))
            as_suggested = max(as_suggested, _pack([job.suggested for job in moment], device, config))
        held = as_asked
        if its_runs[0].are_devices_named:
            held = max(_count_devices(moment) for moment in moments)
        pool = Pool(
            cluster=cluster,
            model=model,
            held=held,
            needed_as_asked=min(held, as_asked),
            needed=min(held, as_suggested),
            freed=max(0, held - as_suggested),
            occupancy=_occupancy(its_runs, available_s=span_s * held),
        )
        if card and moments:
            busiest = max(
                moments, key=lambda moment: sum(job.asked.count * _share(job.asked, card.device) for job in moment)
            )
            pool.profiles_as_asked = _count_profiles([job.asked for job in busiest], card)
            pool.profiles_needed = _count_profiles([job.suggested for job in busiest], card)
        yield pool


def _count_profiles(requests: Sequence[Request], card: MigCard) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for request in requests:
        if profile := card.profile_for(request.memory_on(card.device), request.cores):
            counts[profile.name] += request.count
    return {profile.name: counts[profile.name] for profile in card.device.mig if counts[profile.name]}


def _count_devices(jobs: Sequence[_Job]) -> int:
    return len({device_id for job in jobs for device_id in job.run.devices})


def _occupancy(runs: Sequence[Run], available_s: float) -> float:
    by_device: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        for device_id in run.devices:
            by_device[device_id].append(run)
    held_s = sum(covered_s(its_runs) for its_runs in by_device.values())
    return round(min(1, held_s / (available_s or 1)), 2)


def _job(run: Run, advice: Advice | None, device: Device, hardware: Hardware) -> _Job:
    use = run.first_use()
    asked = _request(run, use.memory_mib, use.cores, device, hardware)
    if device.mig:
        asked = _instance_request(run, device)
    suggested = asked
    if advice and advice.suggested:
        suggested = _request(run, advice.suggested.memory_mib, advice.suggested.cores, device, hardware)
    return _Job(run, asked, suggested, ended=max(run.ended, run.began + _SHORTEST_RUN_S))


def _instance_request(run: Run, device: Device) -> Request:
    """Return the request for the profile that a run had. One that the card isn't known to have takes all of it."""
    for profile in device.mig:
        if profile.name == run.first_use().profile:
            return Request(device.kind, len(run.devices), memory_mib=profile.memory_mib, cores=profile.cores)
    return Request(device.kind, len(run.devices))


def _request(run: Run, memory_mib: int | None, cores: int, device: Device, hardware: Hardware) -> Request:
    count = len(run.devices)
    memory_mib = memory_mib or device.memory_mib
    if hardware.fixed_sizes is not None:
        size = hardware.covering(memory_mib, cores)
        if size is None or count > 1:
            return Request(device.kind, count)
        return Request(device.kind, count=1, memory_mib=size.memory_mib, cores=cores, template=size.template)
    if not cores and not device.mig:
        # With no cap it reserves no compute, but what it uses is not there for others, and may be all of it.
        means = [100 if use.mean_cores is None else use.mean_cores for use in run.devices.values()]
        cores = math.ceil(max(means))
    memory_mib = min(memory_mib, device.memory_mib)
    return Request(device.kind, count, memory_mib=memory_mib, cores=min(cores, 100), mode=hardware.mode)


def _busiest(jobs: Sequence[_Job], device: Device) -> list[list[_Job]]:
    """Return the jobs that ran together at each time when something was most in demand, as asked or as suggested."""
    starts = [(job.run.began, 1, number) for number, job in enumerate(jobs)]
    ends = [(job.ended, -1, number) for number, job in enumerate(jobs)]
    demands = [_demands(job, device) for job in jobs]
    holders: Counter[str] = Counter()  # by device
    totals: Counter[str] = Counter()  # by what is in demand
    peaks: dict[str, int] = {}
    peak_times: dict[str, float] = {}
    for time, change, number in sorted(starts + ends):
        for name, amount in demands[number].items():
            totals[name] += change * amount
        for device_id in jobs[number].run.devices:
            holders[device_id] += change
            if not holders[device_id]:
                del holders[device_id]
        if change < 0:
            continue
        totals["devices"] = len(holders)
        for name, amount in totals.items():
            if amount >= peaks.get(name, 1):
                peaks[name] = amount
                peak_times[name] = time
    return [_running_at(time, jobs) for time in set(peak_times.values())]


def _running_at(time: float, jobs: Sequence[_Job]) -> list[_Job]:
    return [job for job in jobs if job.run.began <= time < job.ended]


def _demands(job: _Job, device: Device) -> dict[str, int]:
    demands = {}
    for which, request in (("asked", job.asked), ("suggested", job.suggested)):
        demands[f"{which} slots"] = request.count
        demands[f"{which} memory"] = request.count * request.memory_on(device)
        demands[f"{which} compute"] = request.count * request.cores
        share = _share(request, device)
        if share > 1 / 2:
            demands[f"{which} slices too large to go two to a device"] = request.count
        if share > 1 / 3:
            demands[f"{which} slices too large to go three to a device"] = request.count
    return demands


def _share(request: Request, device: Device) -> float:
    return max(request.memory_on(device) / device.memory_mib, request.cores / 100)


def _pack(requests: Sequence[Request], device: Device, config: Config) -> int:
    """Return how many devices best fit needs, largest first. Some are added only when a request fits on none so far."""
    fleet = Fleet(config)
    placer = Placer(fleet, POLICIES["binpack"])
    largest_first = sorted(requests, key=lambda request: (request.count, _share(request, device)), reverse=True)
    device_count = 0
    for number, request in enumerate(largest_first):
        job_request = JobRequest((ContainerRequest("", request),))
        allocation = placer.place(job_request)
        if allocation is None:
            added = tuple(replace(device, id=str(index), index=index) for index in range(request.count))
            fleet.set_node(Node(str(number), added))
            device_count += request.count
            allocation = placer.place(job_request)
        if allocation:
            fleet.hold(str(number), allocation)
    return device_count
