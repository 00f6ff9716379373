import math

import pytest

from aliquot.monitor.advice.runs import Run
from aliquot.rightsize.growth import weeks_growth_mib
from tests.rightsize import site as sites
from tests.rightsize.site import Site, asker

HOURS = 72


def runs_of(peak_at, hours_each=HOURS):
    runs = []
    for first in range(0, HOURS, hours_each):
        peaks = {hour: round(peak_at(hour)) for hour in range(first, first + hours_each)}
        run = Run("w", "pod", 3600 * first, 3600 * (first + hours_each), {})
        runs.append(run._replace(instance=f"pod-{first}", hourly_peaks_mib=peaks))
    return runs


@pytest.mark.parametrize(
    ("runs", "growth_mib"),
    [
        (runs_of(lambda hour: 5000 + 20 * hour), 7 * 24 * 20),
        (runs_of(lambda hour: 5000 + 20 * hour + 900 * math.sin(hour * math.pi / 12)), 7 * 24 * 20),
        (runs_of(lambda hour: 5000 + 900 * math.sin(hour * math.pi / 12)), 0),
        (runs_of(lambda hour: 9000 if hour > 55 else 5000), 0),
        (runs_of(lambda hour: 9000 if hour == 70 else 5000), 0),
        (runs_of(lambda hour: 5000 + 20 * hour, hours_each=2), 0),
        ([], 0),
    ],
    ids=["growing", "growing in waves", "waves", "one step", "a spike", "brief pods", "unknown"],
)
def test_only_lasting_growth_counts(runs, growth_mib):
    assert weeks_growth_mib(runs, 3600 * (HOURS - 1)) == pytest.approx(growth_mib, abs=10)


@pytest.mark.slow
def test_a_cut_allows_for_a_weeks_growth(monkeypatch):
    monkeypatch.setattr(sites, "WINDOW_S", 30 * 3600)
    site = Site()
    site.start(asker(mode=None), holds=2000)
    site.wait(12 * 60)
    site.holds["web-0"] = 2200
    site.wait(13 * 60)
    site.annotate("web-0", {"aliquot.io/right-size": "auto"})
    site.act()
    assert site.size() == (4096, 0)  # 2200 MiB and a fifth, and seven times 200
    assert "growing, by about 1400 MiB a week" in site.requests[0].reason
