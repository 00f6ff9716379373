"""Starts the real exporter, and reads it with Prometheus's own parser."""

import socket
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.helpers import eventually
from tests.lab import ALIQUOT

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Metrics:
    def __init__(self, text):
        self.text = text
        # Read untyped, since that parser adds _total to a counter's name.
        untyped = "\n".join(line for line in text.split("\n") if not line.startswith("# TYPE"))
        self.samples = [sample for family in text_string_to_metric_families(untyped) for sample in family.samples]
        series = [(sample.name, *sorted(sample.labels.items())) for sample in self.samples]
        assert len(series) == len(set(series)), "a series appears twice"

    def all(self, metric, /, **labels):
        return [s for s in self.samples if s.name == metric and labels.items() <= s.labels.items()]

    def one(self, metric, /, **labels):
        (sample,) = self.all(metric, **labels)
        return sample

    def value(self, metric, /, **labels):
        return self.one(metric, **labels).value if self.all(metric, **labels) else None

    def down(self):
        return {sample.labels["source"] for sample in self.all("aliquot_source_up") if not sample.value}

    def why_missing(self, field, **labels):
        return {sample.labels["reason"] for sample in self.all("aliquot_field_missing", field=field, **labels)}


class Scraper:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def scrape(self):
        text = eventually(lambda: OPENER.open(f"{self.url}/metrics", timeout=30).read().decode(), ignoring=OSError)
        return Metrics(text)

    def until(self, condition):
        """The first scrape that meets the condition."""
        seen = []

        def probe():
            seen[:] = [self.scrape()]
            return condition(seen[0])

        try:
            eventually(probe)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{seen[0].text if seen else ''}") from None
        return seen[0]

    def fresh(self):
        """A scrape of a sample that was begun after this call."""
        taken = self.scrape().value("aliquot_samples_total")
        return self.until(lambda now: now.value("aliquot_samples_total") >= taken + 2)


def start_exporter(lab, *flags, interval_ms=200, **options):
    port = free_port()
    scraper = Scraper(port)
    scraper.process = lab.spawn([*ALIQUOT, "exporter", "-a", f"127.0.0.1:{port}", "-c", interval_ms, *flags], **options)
    return scraper
