"""No advice slows a job that works in pulses. The job and its limiter are modelled, so load has no bearing."""

import math
import random
import re

import pytest
from msgspec.structs import replace

from aliquot.drivers.base import BusySample
from aliquot.host.pulses import Pulses
from aliquot.model.credit import BANK_S
from aliquot.model.use import Tally
from aliquot.monitor.advice.rules import Rules
from aliquot.monitor.advice.runs import Run
from aliquot.monitor.advice.sizing import size_up
from tests.helpers import ROOT

PERIOD_S = 1 / 6
LONGEST_RESUME_S = 0.16


class Job:
    def __init__(self, work_s, rest_s, seconds=20):
        self.work_s = work_s
        self.step_s = work_s + rest_s
        self.seconds = max(seconds, 2 * self.step_s)

    def percent(self, start, end):
        def done(time):
            steps, rest = divmod(time, self.step_s)
            return steps * self.work_s + min(rest, self.work_s)

        return 100 * (done(end) - done(start)) / (end - start)

    def harmless_cores(self, averages=True, asked_every_s=0.12):
        """As a driver shows it whose samples are late and whole numbers."""
        pulses = Pulses(0)
        now = 0

        def samples(since):
            first, last = math.floor(since / PERIOD_S + 1e-6), math.floor(now / PERIOD_S - 0.5)
            spans = [(first, last)] if averages else [(n, n + 1) for n in range(first, last)]
            spans = [(a * PERIOD_S, b * PERIOD_S) for a, b in spans if b > a]
            found = [BusySample(1, end, round(self.percent(start, end))) for start, end in spans]
            return [sample for sample in found if sample.percent]

        while now < self.seconds and not pulses.is_hopeless:
            now += asked_every_s
            pulses.ask(samples, now)
        return pulses.harmless_cores(now)

    def use(self, every_s, model="A100", cap=100, **fields):
        tally = Tally()
        seconds = max(self.seconds, 20 * every_s)
        for start in range(0, int(seconds), every_s):
            percent = self.percent(start, start + every_s)
            tally.add_compute(percent, percent, every_s)
        tally.add_memory(1000, int(seconds))
        return replace(tally.summary(seconds, model, 65536, 65536, cap), is_peak_exact=True, **fields)

    def speed_under(self, cap):
        """A pulse that outlasts its credit waits for the rest, and then as long for a resume instant as it can."""
        if cap in (0, 100):
            return 1
        share = cap / 100
        rest_s = self.step_s - self.work_s
        owed_s = self.work_s / share - self.work_s
        if owed_s <= min(BANK_S, rest_s):
            return 1
        return self.step_s / (self.step_s + owed_s - min(BANK_S, rest_s) + LONGEST_RESUME_S)


def advice_for(use, **rules):
    return size_up([Run("w", "command", 0, use.seconds, {"a": use}, "succeeded")], Rules(**rules))


def cap_for(use, **rules):
    advice = advice_for(use, **rules)
    return (advice.suggested or advice.asked).cores


def any_job(rng):
    work_s = 10 ** rng.uniform(-3, 2)
    duty = rng.choice((rng.uniform(0.01, 0.15), rng.uniform(0.15, 0.99)))
    return Job(work_s, min(300, work_s / duty - work_s))


def test_the_model_has_the_limiters_credit_and_slows_the_job_that_was_reported():
    (budget,) = (ROOT / "native").rglob("budget.c")
    assert int(re.search(r"define IDLE_BANK_NS \((\d+) \* MS\)", budget.read_text())[1]) == 1000 * BANK_S
    assert Job(0.1, 0.2).speed_under(45) < 0.75


@pytest.mark.parametrize("uncapped_cores", [0, 50])
def test_no_pulse_is_slowed_on_one_machine(uncapped_cores):
    rng, caps = random.Random(uncapped_cores), set()
    for _ in range(30):
        job = any_job(rng)
        use = job.use(1, harmless_cores=job.harmless_cores(averages=rng.random() < 0.5))
        cap = cap_for(use, headroom=rng.choice((0, 0.2)), uncapped_cores=uncapped_cores)
        assert job.speed_under(cap) >= 0.95, (vars(job), cap)
        caps.add(cap)
    assert 100 in caps
    assert any(0 < cap <= 50 for cap in caps)


@pytest.mark.parametrize("uncapped_cores", [0, 50])
@pytest.mark.parametrize("every_s", [1, 30, 300])
def test_no_pulse_is_slowed_where_samples_are_coarse(every_s, uncapped_cores):
    rng = random.Random(every_s)
    for _ in range(80):
        job = any_job(rng)
        cap = cap_for(job.use(every_s), uncapped_cores=uncapped_cores)
        assert job.speed_under(cap) >= 0.95, (vars(job), cap)


@pytest.mark.parametrize("slowdown", [0.05, 0.5])
def test_a_template_costs_no_more_than_is_accepted(slowdown):
    rng, caps = random.Random(1), set()
    for _ in range(80):
        job = any_job(rng)
        cap = cap_for(job.use(30, "910B3-Ascend-V1"), slowdown=slowdown)
        assert job.work_s * (100 / cap - 1) <= 1.01 * slowdown * job.step_s, (vars(job), cap)
        caps.add(cap)
    assert caps >= {50, 100}


@pytest.mark.parametrize(
    ("work_ms", "rest_ms", "is_fine", "cap", "said"),
    [
        (1, 9, True, 35, "show no pulse"),
        (1, 9, False, 0, "too coarse"),
        (100, 200, True, 0, "can't rule out long pulses"),
        (700, 300, False, 100, "left as it is"),
        (5000, 5000, True, 100, "all of its compute"),
        (2000, 60_000, True, 0, "can still burst"),
    ],
)
def test_the_advice_says_why(work_ms, rest_ms, is_fine, cap, said):
    job = Job(work_ms / 1000, rest_ms / 1000)
    advice = advice_for(job.use(1, harmless_cores=job.harmless_cores() if is_fine else None))
    assert (advice.suggested or advice.asked).cores == cap
    assert said in advice.notes[0]


def test_one_run_that_was_not_watched_closely_is_enough_to_doubt():
    steady = Job(0.001, 0.009).use(1, harmless_cores=27)
    runs = [
        Run("w", "command", 0, 20, {"a": use}, "succeeded") for use in (steady, replace(steady, harmless_cores=None))
    ]
    assert size_up(runs, Rules()).suggested.cores == 0


def test_a_driver_that_is_asked_late_or_gives_nothing_shows_less():
    job = Job(0.001, 0.009, seconds=60)
    assert job.harmless_cores() < 30 < 60 < job.harmless_cores(asked_every_s=1)
    assert job.harmless_cores(asked_every_s=20) in (None, 100)
    silent = Pulses(0)
    silent.ask(lambda since: [BusySample(1, 0.2, 5)], 0.3)
    assert silent.harmless_cores(0.3) < 30
    assert silent.harmless_cores(5) is None  # The driver hangs.
    silent.ask(lambda since: None, 5)
    assert silent.harmless_cores(5) is None


@pytest.mark.parametrize(
    ("bounds", "size"),
    [
        ({"least_memory_mib": 8000}, (8192, 0)),
        ({"most_memory_mib": 1150}, (1150, 0)),
        ({"most_memory_mib": 1050}, None),
        ({"least_cores": 90}, (1280, 90)),
        ({"most_cores": 30}, (1280, 30)),
        ({"slowdown": 0.5, "uncapped_cores": 0}, (1280, 25)),
    ],
)
def test_bounds(bounds, size):
    suggested = advice_for(Job(0.001, 0.009).use(1), **bounds).suggested
    assert (suggested and (suggested.memory_mib, suggested.cores)) == size
