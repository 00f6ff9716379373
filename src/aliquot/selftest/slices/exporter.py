"""Runs the real exporter on the selftest's ledger, and reads what it serves."""

import socket
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from msgspec import Struct
from prometheus_client.parser import text_string_to_metric_families

from aliquot.selftest.processes import ALIQUOT, PATIENCE_S, Child, ChildError

MEMORY_USED = "aliquot_slice_memory_used_bytes"
MEMORY_LIMIT = "aliquot_slice_memory_limit_bytes"
COMPUTE_USED = "aliquot_slice_compute_used_ratio"
COMPUTE_LIMIT = "aliquot_slice_compute_limit_ratio"

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Scrape(Struct, frozen=True):
    """One of the exporter's samples, for one device."""

    at: float  # by the monotonic clock
    number: int
    figures: dict[str, dict[str, float]]  # by the job's id, and then by the metric
    missing: dict[str, str]  # the reason, by the metric

    def figure(self, job_id: str | None, metric: str) -> float | None:
        return self.figures.get(job_id or "", {}).get(metric)


def parse_scrape(text: str, uuid: str, at: float) -> Scrape:
    number = 0
    figures: dict[str, dict[str, float]] = {}
    missing = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            if sample.name == "aliquot_samples_total":
                number = int(sample.value)
            elif sample.labels.get("UUID") != uuid:
                continue
            elif sample.name == "aliquot_field_missing":
                missing[sample.labels["field"]] = sample.labels["reason"]
            elif sample.name.startswith("aliquot_slice_"):
                job_id = sample.labels.get("job_id", "")
                figures.setdefault(job_id, {})[sample.name] = sample.value
    return Scrape(at, number, figures, missing)


class Exporter:
    def __init__(self, child: Child, address: str, uuid: str, interval_s: float) -> None:
        self._child = child
        self._url = f"http://{address}/metrics"
        self._uuid = uuid
        self._poll_s = interval_s / 4

    def scrape(self) -> Scrape:
        deadline = time.monotonic() + PATIENCE_S
        while self._child.process.poll() is None:
            try:
                with _OPENER.open(self._url, timeout=PATIENCE_S) as response:
                    return parse_scrape(response.read().decode(), self._uuid, time.monotonic())
            except OSError as error:
                if time.monotonic() > deadline:
                    raise ChildError(f"the exporter doesn't answer: {error}") from None
            time.sleep(self._poll_s)
        raise self._child.ended()

    def next_after(self, number: int) -> Scrape:
        deadline = time.monotonic() + PATIENCE_S
        while True:
            scrape = self.scrape()
            if scrape.number > number:
                return scrape
            if time.monotonic() > deadline:
                raise ChildError(f"the exporter has taken no sample for {PATIENCE_S} s")
            time.sleep(self._poll_s)

    def fresh(self) -> Scrape:
        """Return a sample that was begun after this call. The next one may be under way already."""
        return self.next_after(self.scrape().number + 1)


@contextmanager
def running_exporter(environment: Mapping[str, str], uuid: str, interval_s: float) -> Iterator[Exporter]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    # DCGM_ variables configure the machine's own exporter. --slices-only leaves the profiling counters to that one.
    own = {name: value for name, value in environment.items() if not name.startswith("DCGM_")}
    command = [*ALIQUOT, "exporter", "--slices-only", f"--address={address}", f"--collect-interval={interval_s:.3f}s"]
    child = Child("the exporter", command, own)
    try:
        yield Exporter(child, address, uuid, interval_s)
    finally:
        child.stop()
