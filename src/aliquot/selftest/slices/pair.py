"""Two slices of one device, capped at 30 and 70, which the checks of caps and of figures share."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

from aliquot.selftest.processes import ChildError
from aliquot.selftest.slices.exporter import Exporter, Scrape, running_exporter
from aliquot.selftest.slices.harness import Harness, Load
from aliquot.selftest.slices.process_shares import ProcessShares
from aliquot.selftest.slices.worker_process import Worker

CAPS = (30, 70)

# Of the selftest's duration. Side by side takes longest, since that is where the driver's samples are noisy.
_ALONE_PART = 1 / 6
_SIDE_BY_SIDE_PART = 1 / 2
_SAMPLES_IN_A_RUN = 120
_SHORTEST_INTERVAL_S = 0.05
_LONGEST_INTERVAL_S = 1


class Phase(NamedTuple):
    caps: tuple[int, ...]  # of the slices that were busy
    load: Load
    scrapes: list[Scrape]


class Pair:
    """Each job starts, and each phase runs, when a check first needs it. `save` gets each phase as it ends."""

    def __init__(
        self,
        harness: Harness,
        stack: ExitStack,
        duration_s: float,
        scraping: bool,
        save: "Callable[[Pair, Phase], None]",
    ) -> None:
        self.harness = harness
        self.jobs: dict[int, Worker] = {}  # by the cap
        self.phases: dict[tuple[int, ...], Phase] = {}
        self._stack = stack
        self._duration_s = duration_s
        self._scraping = scraping
        self._save = save
        interval_s = max(duration_s / _SAMPLES_IN_A_RUN, _SHORTEST_INTERVAL_S)
        self._interval_s = min(interval_s, _LONGEST_INTERVAL_S)

    @cached_property
    def exporter(self) -> Exporter:
        harness = self.harness
        return self._stack.enter_context(running_exporter(harness.environment, harness.device.id, self._interval_s))

    @property
    def has_hosts_pids(self) -> bool:
        """Whether the driver lists the jobs, and under other ids than their own."""
        return all(job.listed_pid not in (None, job.pid) for job in self.jobs.values())

    def job(self, cap: int) -> Worker:
        if cap not in self.jobs:
            self.jobs[cap] = self._stack.enter_context(self.harness.warm_worker(cap))
        return self.jobs[cap]

    def phase(self, *caps: int) -> Phase:
        if caps not in self.phases:
            self.phases[caps] = self._run(caps)
            self._save(self, self.phases[caps])
        return self.phases[caps]

    def _run(self, caps: tuple[int, ...]) -> Phase:
        kernel = self.harness.usual_kernel()
        jobs = [self.job(cap) for cap in caps]
        part = _ALONE_PART if len(caps) == 1 else _SIDE_BY_SIDE_PART
        seconds = self._duration_s * part
        source = self._source_of_figures()
        if source is None:
            return Phase(caps, self.harness.burn(jobs, kernel, seconds), [])
        scrapes: list[Scrape] = []

        def scrape_next() -> None:
            last_number = scrapes[-1].number if scrapes else 0
            scrapes.append(source.next_after(last_number))

        load = self.harness.burn(jobs, kernel, seconds, scrape_next)
        if not scrapes:
            scrape_next()  # However short the phase, it has one.
        return Phase(caps, load, scrapes)

    def _source_of_figures(self) -> Exporter | ProcessShares | None:
        if not self._scraping:
            return None
        if self.has_hosts_pids:
            return ProcessShares(self.harness, self.jobs.values(), self._interval_s)
        try:
            self.exporter.scrape()
        except ChildError:  # The checks of figures say so, and the caps are still checked.
            return None
        return self.exporter
