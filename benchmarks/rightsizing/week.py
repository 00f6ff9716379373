"""A generated week of workloads, most of which ask for too much. Time goes in steps of five minutes."""

import math
import random
from typing import NamedTuple

STEP_S = 300
SCRAPE_S = 30
HOUR = 12
DAY = 24 * HOUR
WEEK = 7 * DAY
DEVICE_MIB = 81920

KINDS = {"steady": 18, "growing": 6, "spiky": 6, "weekly": 6, "short-lived": 12, "right-sized": 12}
_RANDOM_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


class Life(NamedTuple):
    """One pod's. The lists have a figure for each of its steps."""

    name: str
    first: int
    image: str
    needed_mib: list[int]  # the most that it tries to hold
    scraped_mib: list[int]  # the most that a scrape would find, if it got that


class Workload(NamedTuple):
    name: str
    kind: str
    memory_mib: int  # that it asks for
    cores: int
    busy_cores: float
    lives: list[Life]


def generate(seed):
    rng = random.Random(seed)
    return [_workload(rng, f"{kind}{number}", kind) for kind, count in KINDS.items() for number in range(count)]


def _workload(rng, name, kind):
    """One in ten takes a whole GPU. Half of the others have a cap. One in ten gets a new image during the week."""
    memory_mib, cores = 1024 * rng.choice((16, 20, 24, 32, 40)), rng.choice((0, 0, 0, 10, 20, 30))
    if rng.random() < 0.1:
        memory_mib, cores = DEVICE_MIB, 100
    busy_cores = rng.uniform(0.1, 0.8) * min(cores or 20, 30)
    peak_mib = memory_mib * (rng.uniform(0.8, 0.92) if kind == "right-sized" else rng.uniform(0.15, 0.6))
    release = rng.randrange(WEEK) if rng.random() < 0.1 else WEEK
    shape = _shape(rng, kind)

    lives = []
    for first, end in _cron_spans(rng) if kind == "short-lived" else _service_spans(rng, release):
        scale = peak_mib * (min(1.5, rng.lognormvariate(0, 0.12)) if kind == "short-lived" else rng.uniform(0.95, 1))
        usual = [round(scale * shape(step) * rng.uniform(0.97, 1)) for step in range(first, end)]
        needed, scraped = _with_spikes(rng, usual, round(scale)) if kind == "spiky" else (usual, usual)
        pod_name = f"{name}-{''.join(rng.choices(_RANDOM_LETTERS, k=5))}"
        lives.append(Life(pod_name, first, "v1" if first < release else "v2", needed, scraped))
    return Workload(name, kind, memory_mib, cores, busy_cores, lives)


def _shape(rng, kind):
    """Returns the share of its peak that a workload holds at each step."""
    low = rng.uniform(0.4, 0.7)
    busiest_hour, busy_day = rng.randrange(DAY), rng.randrange(7)
    return {
        "growing": lambda step: low + (1 - low) * step / WEEK,
        "spiky": lambda step: low,
        "weekly": lambda step: 1 if step // DAY == busy_day else low,
        "short-lived": lambda step: 1,
    }.get(kind, lambda step: 0.85 + 0.15 * math.cos(2 * math.pi * (step - busiest_hour) / DAY))


def _service_spans(rng, release):
    """One to four replicas. A pod lasts three days on average, and a release replaces them all."""
    for _ in range(rng.randint(1, 4)):
        first = 0
        while first < WEEK:
            end = min(first + 1 + int(rng.expovariate(1 / (3 * DAY))), release if first < release else WEEK)
            yield first, end
            first = end


def _cron_spans(rng):
    every, length = HOUR * rng.choice((2, 3, 6, 12)), rng.randint(2, HOUR)
    return [(first, min(WEEK, first + length)) for first in range(rng.randrange(every), WEEK, every)]


def _with_spikes(rng, usual, peak_mib):
    """A pod has one a week on average, of 5 s to 20 minutes. The briefest can fall between two scrapes."""
    needed, scraped = list(usual), list(usual)
    for step in range(len(usual)):
        if rng.random() < 1 / WEEK:
            seconds = 5 * 240 ** rng.random()
            is_scraped = rng.random() < seconds / SCRAPE_S
            for spiking in range(step, min(len(usual), step + math.ceil(seconds / STEP_S))):
                needed[spiking] = peak_mib
                scraped[spiking] = peak_mib if is_scraped else usual[spiking]
    return needed, scraped
