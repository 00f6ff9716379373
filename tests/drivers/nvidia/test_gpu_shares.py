"""How a GPU's busy time is divided, from samples that the tests make up."""

import random
from types import SimpleNamespace

import pytest

from aliquot.drivers.board import Metered
from aliquot.drivers.nvidia import gpu_shares
from aliquot.drivers.nvidia.gpu_shares import GpuShares, Sample, divide, mean_ratios


def driver(last_second, last_ten):
    """A source of samples that tells a short window from a long one."""
    asked = []

    def source(since_us):
        asked.append(since_us)
        return last_second if len(asked) % 2 else last_ten

    return source


def test_true_shares_are_taken_as_they_are():
    source = driver([Sample(1, 50, 30), Sample(2, 50, 60)], [Sample(1, 50, 90), Sample(2, 50, 5)])
    assert GpuShares("GPU-a", ()).read({1, 2}, source) == pytest.approx({1: 0.3, 2: 0.6})


def test_a_lottery_gives_the_last_seconds_total_and_ten_seconds_shares():
    source = driver([Sample(1, 50, 80)], [Sample(1, 50, 25), Sample(2, 40, 75)])
    assert GpuShares("GPU-a", ()).read({1, 2}, source) == pytest.approx({1: 0.2, 2: 0.6})


def test_a_process_that_has_not_been_drawn_for_seconds_has_stopped():
    source = driver([Sample(1, 9_000_000, 100)], [Sample(1, 9_000_000, 50), Sample(2, 6_000_000, 50)])
    assert GpuShares("GPU-a", ()).read({1, 2}, source) == pytest.approx({1: 1})


def test_a_gpu_that_has_gone_idle_shows_nobody_busy():
    assert GpuShares("GPU-a", ()).read({1, 2}, driver([], [Sample(1, 50, 25), Sample(2, 40, 75)])) == {}


@pytest.mark.parametrize("last_ten", [{1: 70, 2: 10, 3: 5}, {2: 10, 3: 5}], ids=["late neighbour", "early neighbour"])
def test_an_interval_longer_than_the_drivers_memory_keeps_what_was_metered(monkeypatch, last_ten):
    """Process 1 worked at 70% for ten of the thirty seconds, 2 worked at 10% throughout, and 3 isn't metered."""
    shares = GpuShares("GPU-a", [])
    samples = [Sample(pid, stamp_us=pid, percent=percent) for pid, percent in last_ten.items()]
    for now_s, used_s in ((1000, {1: 0, 2: 0}), (1030, {1: 7, 2: 3})):
        now_ns = now_s * 10**9
        board = {pid: Metered(1, seconds * 10**9, 0, 0) for pid, seconds in used_s.items()}
        monkeypatch.setattr(gpu_shares, "time", SimpleNamespace(time_ns=now_ns.__int__))
        monkeypatch.setattr("aliquot.drivers.board.time", SimpleNamespace(monotonic_ns=now_ns.__int__))
        monkeypatch.setattr("aliquot.drivers.board.read_metered", lambda *_, board=board, **__: board)
        found = shares.read([1, 2, 3], lambda _: samples)
    assert found == pytest.approx({1: 7 / 30, 2: 0.1, 3: 0.05})


def test_a_driver_that_lists_every_period_is_averaged_over_them_all():
    samples = [Sample(1, 10, 50), Sample(1, 20, 50), Sample(2, 30, 50), Sample(1, 40, 50)]
    assert mean_ratios(samples) == pytest.approx({1: 0.375, 2: 0.125})


@pytest.mark.parametrize("seed", range(5))
def test_shares_add_up_to_the_total_and_the_metered_keep_theirs_where_they_fit(seed):
    rng = random.Random(seed)
    for _ in range(200):
        total = rng.random()
        metered = {pid: rng.random() / 3 for pid in range(rng.randint(1, 3))}
        drawn = {pid: rng.random() for pid in range(10, 10 + rng.randint(0, 3))}
        shares = divide(total, metered, drawn)
        assert sum(shares.values()) == pytest.approx(total)
        assert min(shares.values()) >= 0
        if drawn and sum(metered.values()) < total:
            assert metered.items() <= shares.items()
