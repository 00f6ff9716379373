"""What one pass found and did, as `--json` prints it."""

from msgspec import Struct

from aliquot.kube.objects.right_sizing import Amount
from aliquot.rightsize.decisions import Event
from aliquot.rightsize.recommender import Recommendation, Status
from aliquot.rightsize.updater import Patch


class WorkloadRow(Struct):
    workload: str
    variant: str
    mode: str
    asked: Amount | None
    size: Amount | None  # that it is cut to, or would be
    status: Status
    reason: str


class ResizeRow(Struct):
    pod: str
    container: str
    memory_mib: int | None  # None is left as it is.
    cores: int | None
    reason: str


class EventRow(Struct):
    pod: str
    reason: str
    message: str


class Report(Struct):
    version: int = 1
    workloads: list[WorkloadRow] = []
    resizes: list[ResizeRow] = []  # that were asked for. The scheduler's events say what became of them.
    events: list[EventRow] = []
    problems: list[str] = []

    def add_workload(self, recommendation: Recommendation) -> None:
        workload, status, why, _ = recommendation
        size = workload.cut.size if workload.cut else None
        mode = workload.mode or "off"
        self.workloads.append(WorkloadRow(workload.name, workload.variant, mode, workload.asked, size, status, why))

    def add_patch(self, patch: Patch) -> None:
        if request := patch.request:
            pod = f"{patch.pod.namespace}/{patch.pod.name}"
            self.resizes.append(ResizeRow(pod, request.container, request.memory_mib, request.cores, request.reason))

    def add_event(self, event: Event) -> None:
        self.events.append(EventRow(f"{event.pod.namespace}/{event.pod.name}", event.reason, event.message))
