"""Resizing, borrowing and taking back on a real kubelet, beside creating the pod again."""

import statistics
import sys
import time
from itertools import count, cycle

from tests.cluster.cluster import PODS, Cluster
from tests.cluster.holder import resize, start_holder
from tests.helpers import eventually

ROUNDS = 7
CAPS = (20, 70, 10, 50, 0, 30)
SETTLING_S = 2
TARGET_POINTS = 3
ELASTIC = {"aliquot.io/memory-ceiling": "70Gi"}


def timed(action, *arguments):
    began = time.monotonic()
    result = action(*arguments)
    assert result, f"{action.__name__}{arguments} failed"
    return time.monotonic() - began


class Site:
    def __init__(self):
        self.cluster = Cluster()
        self.device = self.cluster.device("nvidia")
        self._numbers = count()

    def holder(self, memory_mib, **options):
        """Start a pod, and return once it has used the GPU."""
        started = start_holder(self.cluster, f"pod-{next(self._numbers)}", self.device, memory_mib, **options)
        assert started.hold(1000)
        return started

    def clear(self):
        self.cluster.admin.call("DELETE", PODS)
        eventually(lambda: not self.cluster.admin.get(PODS)["items"])

    def replace_pod(self):
        self.clear()
        return self.holder(8192)

    def replacing(self):
        self.holder(4096)
        return [timed(self.replace_pod) for _ in range(ROUNDS)]

    def resizing(self):
        name = self.holder(4096).name
        sizes = cycle(("8Gi", "4Gi"))
        return [timed(resize, self.cluster, name, "--memory", next(sizes)) for _ in range(ROUNDS)]

    def borrowing(self):
        elastic = self.holder(4096, annotations=ELASTIC)
        waits_s = []
        for round_ in range(ROUNDS):
            time.sleep(1)
            waits_s.append(timed(elastic.hold, round(6000 * 1.4**round_)))
        return waits_s

    def starting(self, held_mib=None):
        """Time a pod's start beside a borrower that has all of the GPU and holds this much, or beside none."""
        starts_s = []
        for _ in range(ROUNDS):
            if held_mib:
                elastic = self.holder(4096, annotations=ELASTIC)
                assert elastic.hold(70000)
                assert elastic.hold(held_mib)
            starts_s.append(timed(self.holder, 40000))
            self.clear()
        return starts_s

    def cap_errors(self):
        busy = self.holder(4096, cores=50)
        errors = []
        for cap in CAPS:
            resize(self.cluster, busy.name, "--cores", cap)
            busy.order("busy_percent", SETTLING_S)
            errors.append(busy.order("busy_percent", 3) - (cap or 100))
        return errors


def main():
    site = Site()
    cases = {
        "Deleting the pod and creating it again": site.replacing,
        "aliquot resize": site.resizing,
        "An allocation that borrows": site.borrowing,
        "A pod's start, with no loan in its way": site.starting,
        "The same where a borrower yields": lambda: site.starting(held_mib=1000),
        "The same where a borrower is evicted": lambda: site.starting(held_mib=70000),
    }
    baseline_s = None
    print(f"Simulated GPU. Medians of {ROUNDS}.\n")
    for title, measure in cases.items():
        times_s = measure()
        site.clear()
        median_s = statistics.median(times_s)
        baseline_s = baseline_s or median_s
        print(f"{title:42} {median_s:6.2f} s  at most {max(times_s):5.2f} s  {median_s / baseline_s:5.2f} of the first")
    errors = site.cap_errors()
    print(
        f"\nPoints from a new cap, after {SETTLING_S} s:",
        *(f"{cap}%: {error:+.1f}" for cap, error in zip(CAPS, errors, strict=True)),
    )
    sys.exit(max(map(abs, errors)) > TARGET_POINTS)


if __name__ == "__main__":
    main()
