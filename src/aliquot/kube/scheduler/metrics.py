"""The scheduler's metrics, and its probes."""

from collections import Counter as Tally
from collections.abc import Callable, Iterator

from aiohttp import web
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from aliquot.kube.scheduler.cycle import SchedulingCycle
from aliquot.support.quantity import MIB

_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_BY_NODE = {
    "devices": "Devices on offer.",
    "unhealthy_devices": "Of those, the ones that take no pod.",
    "slices": "Slices granted or reserved.",
    "memory_bytes": "Device memory on offer.",
    "granted_memory_bytes": "Device memory granted or reserved.",
    "granted_compute_devices": "Compute caps granted or reserved, in whole devices.",
}


class Metrics(Collector):
    def __init__(self, bookings: Callable[[], SchedulingCycle | None]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.bookings = bookings  # only the leader has any
        self.registry = CollectorRegistry()
        ours = {"namespace": "aliquot_scheduler", "registry": self.registry}
        self.decision_s = Histogram("decision_seconds", "The time to answer a filter call.", buckets=_BUCKETS_S, **ours)  # type: ignore[arg-type]
        self.binds = Counter("binds", "Binds, by outcome: bound, failed or unknown.", ["outcome"], **ours)  # type: ignore[arg-type]
        for outcome in ("bound", "failed", "unknown"):
            self.binds.labels(outcome)
        self.evictions = Counter("evictions", "Pods evicted for others of higher priority.", **ours)  # type: ignore[arg-type]
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """By node and model rather than by device, of which a large cluster has tens of thousands."""
        bookings = self.bookings()
        yield GaugeMetricFamily("aliquot_scheduler_leader", "1 on the replica that decides.", bookings is not None)
        if bookings is None:
            return
        yield GaugeMetricFamily("aliquot_scheduler_waiting_pods", "Pods that found no room.", len(bookings.waiting))
        yield from _quotas(bookings)
        totals: dict[str, Tally[tuple[str, str]]] = {name: Tally() for name in _BY_NODE}
        for name, state in bookings.fleet.nodes.items():
            for device, used in zip(state.node.devices, state.used, strict=True):
                figures = (
                    1,
                    not device.healthy,
                    used.slots,
                    device.memory_mib * MIB,
                    used.memory_mib * MIB,
                    used.cores,
                )
                for tally, figure in zip(totals.values(), figures, strict=True):
                    tally[name, device.model] += figure
        for name, tally in totals.items():
            family = GaugeMetricFamily(f"aliquot_scheduler_{name}", _BY_NODE[name], labels=["node", "model"])
            for labels, total in tally.items():
                family.add_metric(labels, total / 100 if name == "granted_compute_devices" else total)
            yield family


def _quotas(bookings: SchedulingCycle) -> Iterator[GaugeMetricFamily]:
    labels = ["namespace", "quota", "resource"]
    limits = GaugeMetricFamily("aliquot_scheduler_quota_limit", "In MiB, or percent of a device.", labels=labels)
    uses = GaugeMetricFamily("aliquot_scheduler_quota_used", "Granted or reserved, in the same unit.", labels=labels)
    for namespace, cap, used in bookings.quotas.every_limit():
        limits.add_metric([namespace, cap.quota, cap.resource], cap.limit)
        uses.add_metric([namespace, cap.quota, cap.resource], used)
    yield from (limits, uses)


def metrics_app(metrics: Metrics, is_ready: Callable[[], bool]) -> web.Application:
    async def scrape(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(metrics.registry), headers={"Content-Type": "text/plain; version=0.0.4"}
        )

    async def health(request: web.Request) -> web.Response:
        well = request.path == "/healthz" or is_ready()
        return web.Response(text="ok\n") if well else web.Response(status=503, text="listing\n")

    app = web.Application()
    app.add_routes([web.get("/metrics", scrape), web.get("/healthz", health), web.get("/readyz", health)])
    return app
