"""Where each check draws its line, on made-up measurements."""

import random

import pytest

from aliquot.selftest.slices.caps import judge_caps
from aliquot.selftest.slices.exporter import COMPUTE_LIMIT, COMPUTE_USED, MEMORY_LIMIT, MEMORY_USED, Scrape
from aliquot.selftest.slices.figures import Allocation, judge_compute_figures, judge_memory_figures
from aliquot.selftest.slices.harness import Load
from aliquot.selftest.slices.host_memory import free_host_mib
from aliquot.selftest.slices.memory_limit import Fill, judge_fills
from aliquot.selftest.slices.messages import Filled
from aliquot.selftest.slices.pair import Phase
from aliquot.selftest.slices.progress import percent_of_device
from aliquot.support.quantity import MIB

JOB_IDS = {30: "1", 70: "2"}


@pytest.mark.parametrize(
    ("caps", "percents", "status"),
    [
        ([30], [32.9], "pass"),
        ([30], [33.1], "fail"),
        ([30], [26.9], "fail"),
        ([70], [100], "fail"),
        ([30, 70], [28.5, 65.5], "pass"),
        ([30, 70], [30, 64], "fail"),
        ([30, 70], [50, 50], "fail"),
        ([30, 70], [70, 30], "fail"),
    ],
)
def test_caps(caps, percents, status):
    assert judge_caps(caps, percents, "GPU").status == status


def test_a_share_leaves_out_the_credit_that_a_job_starts_with():
    progress = [(100, 0), (101, 1), (121, 7)]
    assert Load(100, 120, [progress]).percents() == [pytest.approx(30)]
    assert percent_of_device(progress, 90, 100) == percent_of_device(progress, 121, 130) == 0


@pytest.mark.parametrize(
    ("seen", "true_mib", "says"),
    [
        (Filled(4096, 3552, "refused"), 4090, "was full at 4090"),
        (Filled(4096, 4096, "refused"), 4616, "took 4616 MiB before it was refused"),  # The context was free.
        (Filled(4096, 2016, "refused"), 2536, "refused at only 2536 MiB"),
        (Filled(4096, 5120, None), 4000, "never refused"),
        (Filled(81559, 3552, "refused"), 4090, "sees a GPU of 81559 MiB"),
    ],
)
def test_the_memory_limit(seen, true_mib, says):
    status, detail = judge_fills(4096, [Fill("cuMemAlloc", seen, true_mib)], untried=[], noun="GPU")
    assert says in detail
    assert status == ("pass" if "was full" in says else "fail")


def memory_scrape(*used_mib, limit_mib=4096):
    figures = {
        JOB_IDS[cap]: {MEMORY_USED: mib * MIB, MEMORY_LIMIT: limit_mib * MIB, COMPUTE_LIMIT: cap / 100}
        for cap, mib in zip(JOB_IDS, used_mib, strict=False)
    }
    return Scrape(0, 1, figures, {})


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (memory_scrape(520, 520), memory_scrape(1160, 1960), "pass"),
        (memory_scrape(520, 520), memory_scrape(1960, 1160), "fail"),  # swapped
        (memory_scrape(0, 0), memory_scrape(640, 1440), "fail"),  # without the contexts
        (memory_scrape(520, 520), memory_scrape(1160), "fail"),  # one is missing
        (memory_scrape(520, 520), memory_scrape(1160, 1960, limit_mib=81559), "fail"),
    ],
)
def test_memory_figures(before, after, status):
    allocations = [Allocation(30, "1", 640), Allocation(70, "2", 1440)]
    assert judge_memory_figures(allocations, before, after, 4096, true_mib=3135, noun="GPU").status == status


def phases(served, missing=None, end_s=100):
    """Those of a run of two minutes in which the caps hold. `served` takes the busy caps, one cap and the moment."""
    made = []
    for caps, start, end in (((30,), 0, 20), ((70,), 20, 40), ((30, 70), 40, end_s)):
        scrapes = []
        for at in (start + half / 2 for half in range(2 * (end - start))):
            percents = {job_id: served(caps, cap, at) for cap, job_id in JOB_IDS.items()}
            figures = {id: {COMPUTE_USED: percent / 100} for id, percent in percents.items() if percent is not None}
            scrapes.append(Scrape(at, 0, figures, {COMPUTE_USED: missing} if missing else {}))
        progress = [[(start, 0), (end, (end - start) * cap / 100)] for cap in caps]
        made.append(Phase(caps, Load(start, end, progress), scrapes))
    return made


def true(caps, cap, at):
    return cap if cap in caps else 0


@pytest.mark.parametrize(
    ("served", "status"),
    [
        (true, "pass"),
        (lambda caps, cap, at: cap, "fail"),  # the limit
        (lambda caps, cap, at: sum(caps), "fail"),  # the whole GPU's figure
        (lambda caps, cap, at: 0, "fail"),
        (lambda caps, cap, at: true(caps, 100 - cap, at), "fail"),  # the neighbour's
        (lambda caps, cap, at: 50 if len(caps) == 2 else true(caps, cap, at), "fail"),  # shared out evenly
        (lambda caps, cap, at: 0.9 * true(caps, cap, at) - 1, "fail"),
        (lambda caps, cap, at: None, "fail"),
    ],
)
def test_compute_figures(served, status):
    assert judge_compute_figures(phases(served), JOB_IDS, are_listed=True).status == status


def test_true_figures_pass_whichever_phase_an_earlier_check_has_run_first():
    first, second, third = phases(true)
    assert judge_compute_figures([third, first, second], JOB_IDS, are_listed=True).status == "pass"


def test_true_figures_pass_under_a_lottery_of_samples():
    def status(seed):
        generator = random.Random(seed)
        winners = generator.choices(list(JOB_IDS), weights=list(JOB_IDS), k=600)

        def mean_of_last_second(caps, cap, at):
            period = int(6 * at)
            return 100 * winners[period - 6 : period].count(cap) / 6 if len(caps) == 2 else true(caps, cap, at)

        return judge_compute_figures(phases(mean_of_last_second), JOB_IDS, are_listed=True).status

    assert {status(seed) for seed in range(50)} == {"pass"}


def test_a_run_too_short_to_tell_true_figures_from_wrong_ones_does_not_pass():
    assert judge_compute_figures(phases(true, end_s=50), JOB_IDS, are_listed=True).status == "skip"


def test_missing_figures_are_excused_only_where_the_driver_lists_no_processes():
    hidden = phases(lambda caps, cap, at: None, missing="hidden_processes")
    assert judge_compute_figures(hidden, JOB_IDS, are_listed=False).status == "skip"
    assert judge_compute_figures(hidden, JOB_IDS, are_listed=True).status == "fail"


@pytest.mark.parametrize(
    ("membership", "folder", "limit_file", "stat"),
    [
        ("0::/pods/agent", "pods", "memory.max", "anon {}\nfile 9999999999\nanon_thp 7\n"),
        ("0::/", "", "memory.max", "anon {}\n"),
        ("5:cpu:/x\n4:memory:/pods/agent", "memory", "memory.limit_in_bytes", "rss 7\ntotal_rss {}\ntotal_cache 99\n"),
    ],
)
def test_the_hosts_free_memory_is_the_limit_less_what_cant_be_reclaimed(tmp_path, membership, folder, limit_file, stat):
    (tmp_path / "cgroup").write_text(membership)
    assert free_host_mib(tmp_path / "cgroup", tmp_path) == float("inf")
    (tmp_path / folder).mkdir(exist_ok=True)
    (tmp_path / folder / limit_file).write_text(f"{512 * MIB}\n")
    (tmp_path / folder / "memory.stat").write_text(stat.format(100 * MIB))
    assert free_host_mib(tmp_path / "cgroup", tmp_path) == 412
