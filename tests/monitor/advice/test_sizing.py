import random

import pytest
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.model.use import Tally
from aliquot.monitor.advice.holders import holder_of, may_be_scrapers
from aliquot.monitor.advice.page import page
from aliquot.monitor.advice.report import advise
from aliquot.monitor.advice.rules import Rules
from aliquot.monitor.advice.runs import Run
from aliquot.monitor.advice.sizing import size_up
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.documents import convert, load_documents
from tests.helpers import pod
from tests.planning import config_from

DAY = 86400


def use(memory, compute, memory_mib=40000, cores=50, seconds=2 * DAY, model="A100"):
    """From samples that share the time equally."""
    tally = Tally()
    for mib in memory:
        tally.add_memory(mib, seconds // len(memory))
    for percent in compute:
        tally.add_compute(percent, percent, seconds // len(compute))
    return tally.summary(seconds, model, 80000, memory_mib, cores)


def run(used, workload="w", began=0, device="a", dialect="pod", **fields):
    return Run(workload, dialect, began, began + used.seconds, {device: used}, **fields)


@pytest.mark.parametrize("seed", range(5))
def test_a_suggestion_covers_the_peak_and_pastes_as_itself(seed):
    rng, verdicts = random.Random(seed), set()
    for _ in range(100):
        config = rng.choice((Config(), config_from({"nvidia": {"memoryFactor": 1000}})))
        model, limit, cap = rng.choice(
            (("A100", rng.randint(300, 80000), rng.choice((0, 30, 100))), ("910B2-Ascend-V1", 65536, 100))
        )
        samples = [[rng.uniform(0, limit) * rng.random() for _ in range(3)] for _ in range(2)]
        compute = [rng.uniform(0, cap or 100) * rng.choice((0, 0.2, 1)) for _ in range(rng.choice((0, 3)))]
        runs = [run(use(memory, compute, limit, cap, model=model), began=n) for n, memory in enumerate(samples)]
        advice = size_up(runs, Rules(config, rng.choice((0, 0.2))))
        verdicts.add(advice.verdict)
        if size := advice.suggested:
            assert max(map(max, samples)) <= size.memory_mib <= limit
            assert size.cores <= cap
            assert compute or size.cores == cap
            (resources,) = load_documents(advice.request)
            request = PodReader(config).read(convert(pod(resources["limits"]), Pod)).job_request.containers[0].request
            assert (request.memory_mib, request.cores, request.template) == (size.memory_mib, size.cores, size.template)
        assert (advice.idle_device_hours is None) == (not compute)
    assert verdicts >= {"resize", "keep"}


@pytest.mark.parametrize(
    ("compute", "cores"),
    [([10], 0), ([49], 50), ([], 50), ([0], 0), ([0] * 19 + [50], 0), ([0, 50], 50), ([10] * 99 + [50], 0)],
)
def test_compute(compute, cores):
    assert size_up([run(use([1000], compute))], Rules()).suggested.cores == cores


SMALL = use([1000], [10])
HOUR = use([1000], [10], seconds=3600)


@pytest.mark.parametrize(
    ("runs", "verdict"),
    [
        ([run(use([38000], [10]))], "at-limit"),
        ([run(replace(SMALL, refused=True))], "at-limit"),
        ([run(replace(SMALL, refused=True, memory_mib=1000)), run(SMALL, began=1)], "resize"),
        ([run(use([9000], [10])), run(replace(SMALL, memory_mib=8000), began=1)], "at-limit"),
        ([run(use([8100], [10], 8192)), run(HOUR, began=2 * DAY)], "too-little-data"),
        ([run(replace(SMALL, memory_mib=None, device_mib=None))], "too-little-data"),
        ([run(use([1000], [10], seconds=60), ending="succeeded")], "too-little-data"),
        ([run(use([], [0]))], "too-little-data"),
        ([run(HOUR, ending="ended")] * 30, "too-little-data"),
        ([run(HOUR, began=n * DAY, ending="ended") for n in range(3)], "resize"),
        ([run(SMALL, ending="failed")], "too-little-data"),
        ([run(use([1000], [10], seconds=5), ending="succeeded")], "too-little-data"),
        ([run(HOUR, ending="succeeded")], "resize"),
        ([run(use([1000], [99], 80000, 100))], "keep"),
        ([run(use([70000], [10], 80000, 100))], "keep"),
    ],
)
def test_verdicts(runs, verdict):
    advice = size_up(runs, Rules())
    assert (advice.verdict, advice.request is not None) == (verdict, verdict == "resize")


def test_only_what_runs_together_is_packed_together_and_uncapped_work_takes_room():
    whole = use([1000], [10], 80000, 100)
    together, apart = ([run(whole, str(n), n * gap, str(n)) for n in range(4)] for gap in (0, 2 * DAY))
    uncapped = [run(use([1000], [60], cores=0), str(n), device=str(n)) for n in range(4)]
    reports = [advise("", runs, Rules(), {"": 1, "a100": 2}) for runs in (together, apart, uncapped)]
    assert [(each.freed_devices, each.saving_per_month) for each in reports] == [(3, 3 * 2 * 730), (0, 0), (0, 0)]


@pytest.mark.parametrize(
    "name",
    [
        "web-5d8f7c9b6d-x7k2p",
        "web-x7k2p",
        "web-12",
        "web-0123456789abcdef-x7k2p",
        "web-29451840-q4z8n",
        "web-3-q4z8n",
        "web-7fb96c846b-24567",
        "web",
    ],
)
def test_pods_are_named_for_their_workload(name):
    assert holder_of({"namespace": "a", "pod": name, "container": "c"}, False).workload == "a/web/c"


def test_words_are_no_suffix_and_a_scrapers_own_pod_is_no_holder():
    assert (
        holder_of({"pod_namespace": "a", "pod_name": "web-large", "container_name": "c"}, False).workload
        == "a/web-large/c"
    )
    assert holder_of({"pod": "scraped-x7k2p"}, True) is None
    assert may_be_scrapers({"pod": "gpu-exporter-x7k2p"})


def test_names_stay_text_on_the_page():
    hostile = '"><script>x</script>'
    assert "<script" not in page(advise(hostile, [run(replace(SMALL, model=hostile), hostile)], Rules(), {}, [hostile]))


def test_a_limit_that_was_hit_is_never_suggested_again():
    runs = [run(replace(SMALL, refused=True, memory_mib=8192)), run(SMALL, began=1)]
    assert size_up(runs, Rules(headroom=0)).suggested.memory_mib > 8192


def test_devices_freed_are_not_overstated():
    def freed(runs, **rules):
        return advise("", runs, Rules(**rules), {}).freed_devices

    assert freed([run(use([1000], [], cores=0), str(n), device=str(n)) for n in range(4)]) == 0
    full = use([39000], [49])
    assert (
        freed(
            [run(full, f"{team}{n}", device=str(n), namespace=team) for team in "ab" for n in range(4)], namespace="a"
        )
        == 0
    )
    large = [run(use([42000], [9], 42000, 10), f"large-{n}", device=str(n)) for n in range(4)]
    small = [run(use([20000], [9], 20000, 10), f"small-{n}", 3 * DAY, str(n // 2)) for n in range(10)]
    assert freed(large + small) == 1
    nightly = [
        run(use([1000], [10], 80000, 100, 3600), str(n), day * DAY, str(n), ending="ended")
        for n in range(4)
        for day in range(7)
    ]
    assert "held 5% of the time" in advise("", nightly, Rules(), {"": 1}).notes[0]
