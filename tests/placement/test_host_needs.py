"""Where pods with no device use up the CPU, least-waste tells frugal device pods from hungry ones."""

import random

import pytest

from aliquot.model.request import Request, Selector
from aliquot.model.trace import TraceNode, TracePod
from aliquot.placement import host_needs as module
from aliquot.placement.host_needs import host_needs
from aliquot.placement.mix import JobShape, Shape
from aliquot.placement.policy import POLICIES
from aliquot.placement.replay import at_load, replay
from tests.placement.test_everyday import NVIDIA, device


def whole(gpus, cpu_milli):
    return JobShape((Shape(Request(NVIDIA, gpus), Selector()),), cpu_milli, host_memory_bytes=0)


@pytest.mark.parametrize(
    ("pressure", "bands"),
    [(0, [5000]), (0.9, [5000]), (0.925, [3000, 3500, 3500, 10000]), (3, [1000, 2000, 2000, 15000])],
)
def test_the_bands_part_from_the_mean_as_cpu_runs_short(pressure, bands):
    jobs = [whole(1, 15000), whole(2, 4000), whole(1, 1000)]
    assert host_needs(jobs, {device(NVIDIA, 0): 8}, pressure).cpu_milli == pytest.approx(bands)


def test_the_bands_feed_more_gpus_than_the_mean_alone(monkeypatch):
    chance = random.Random(0)
    nodes = [TraceNode(f"n{n}", *((96_000, 999, 8) if n % 2 else (104_000, 999, 2)), "T4") for n in range(60)]
    pods = [TracePod("etl", chance.choice((12_000, 32_000)), 1, 0, 0) for _ in range(130)]
    for _ in range(300):
        pods.append(
            TracePod(
                "job",
                chance.choice((3000, 8000, 16_000)),
                1,
                1,
                chance.choice((300, 500, 700, 900, 1000, 1000, 1000, 1000, 1000)),
            )
        )
    offers = at_load(pods, nodes, 1.3, seed=0)
    with_bands = replay(offers, nodes, POLICIES["least-waste"]).shares.allocated
    monkeypatch.setattr(module, "_BANDS", 1)
    assert with_bands > replay(offers, nodes, POLICIES["least-waste"]).shares.allocated + 1
