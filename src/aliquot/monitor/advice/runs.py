"""What every source of use comes down to: runs of workloads."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

from aliquot.model.use import TASK_PREFIX, JobUse, Use

Dialect = Literal["pod", "claim", "command", "task", "plain"]  # how its request is written
Ending = Literal["succeeded", "failed", "ended", "unknown"]


class Run(NamedTuple):
    """One container, job or task."""

    workload: str
    dialect: Dialect
    began: float
    ended: float
    devices: dict[str, Use]  # by an id that is unique among all runs, or by position where the device is unknown
    ending: Ending = "unknown"
    cluster: str = ""
    namespace: str = ""
    are_devices_named: bool = True
    instance: str = ""  # the name of its pod, if it had one
    hourly_peaks_mib: Mapping[int, int] = MappingProxyType({})  # by the hour since 1970. Only Prometheus gives them.

    def first_use(self) -> Use:
        """Return the use of its first device. It was granted the same of each."""
        return next(iter(self.devices.values()))


def from_history(jobs: Iterable[JobUse]) -> list[Run]:
    return [_run_of(job) for job in jobs if job.devices]


def covered_s(runs: Iterable[Run]) -> float:
    """Return the time in which any of them ran."""
    total_s = 0.0
    covered_until = 0.0
    for run in sorted(runs, key=lambda run: run.began):
        if run.ended > covered_until:
            total_s += max(0, run.ended - max(run.began, covered_until))
            covered_until = run.ended
    return total_s


def _run_of(job: JobUse) -> Run:
    return Run(
        workload=f"{job.user}: {job.name}",
        dialect="task" if job.name.startswith(TASK_PREFIX) else "command",
        began=job.began,
        ended=job.began + max(use.seconds for use in job.devices.values()),
        devices=job.devices,
        ending="failed" if job.status else "succeeded",
    )
