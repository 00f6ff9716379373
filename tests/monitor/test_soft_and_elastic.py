"""Each soft slice's own use, and limits that follow a resize or a loan."""

import json
import random

import pytest
from msgspec.structs import replace

from aliquot.drivers.ascend.meter import in_common_form
from aliquot.drivers.ascend.npu_shares import divide
from aliquot.drivers.ascend.readings import NpuReading
from aliquot.model.grant import Slice
from aliquot.model.readings import Process
from tests import cann
from tests.exporter import start_exporter
from tests.helpers import eventually, needs_user_namespaces
from tests.kube.owners.bound_pods import bound, fraction
from tests.lab import python
from tests.monitor.test_claims_and_mig import BUSY, CAP, LIMIT, MIB, USED, a_gpu, by, scrape

GUARANTEED = "aliquot_slice_memory_guaranteed_bytes"
FIRMWARE_MIB = 3000
WORKING = 'ok("aclrtSetDevice", 0); new("aclrtMallocAlign32", {} * MIB, 0); burner()({}); tell(0); pause()'


def soft(memory_mib, cores):
    return Slice("NPU-0", "Ascend910B3", 5, memory_mib, cores, mode="soft")


def a_chip(processes, percent):
    used_bytes = FIRMWARE_MIB * MIB + sum(process.memory_bytes for process in processes or ())
    fields = {"utilization": percent}
    reading = NpuReading(5, 1, "NPU-0", "910B3-Ascend-V1", "", 20, 2**36, used_bytes, fields, processes, logic_id=1)
    return in_common_form(reading)


@pytest.mark.parametrize("seed", range(5))
def test_metered_processes_keep_their_shares_and_the_others_are_never_guessed(seed):
    rng = random.Random(seed)
    for _ in range(200):
        pids = range(rng.randint(1, 4))
        metered = {pid: rng.random() / 2 for pid in pids if rng.random() < 0.6}
        chip = rng.choice([None, 0, rng.random()])
        shares = divide(pids, metered, chip)
        assert sum(shares[pid] for pid in metered) == pytest.approx(min(1, sum(metered.values())))
        for pid in set(pids) - set(metered):
            assert shares[pid] == (chip if chip == 0 or len(pids) == 1 else None)


def test_each_pod_has_its_own_figures_under_our_names_and_hamis():
    pods = [bound("capped", soft(17000, 30)), bound("free", soft(5000, 0)), bound("escaped", soft(1000, 0))]
    processes = (Process(1, 900 * MIB, 0.25), Process(2, 100 * MIB, 0.05), Process(3, MIB, 0.5), Process(4, MIB, None))
    now = scrape(a_chip(processes, 90), pods, {1: "capped/main", 2: "capped/main", 3: "free/main", 4: "escaped/main"})
    assert by("pod", now, USED) == {"capped": 1000 * MIB, "free": MIB, "escaped": MIB}
    assert by("pod", now, LIMIT) == {"capped": 17000 * MIB, "free": 5000 * MIB, "escaped": 1000 * MIB}
    assert by("pod", now, BUSY) == {"capped": 0.3, "free": 0.5}
    assert by("pod", now, CAP) == {"capped": 0.3}
    assert by("pod", now, "hami_vgpu_memory_used_bytes") == by("pod", now, USED)
    assert by("pod", now, "hami_vgpu_memory_limit_bytes") == by("pod", now, LIMIT)
    assert by("pod", now, "hami_container_device_utilization_ratio") == {"capped": 30, "free": 50}
    assert now.value("hami_host_gpu_utilization_ratio", device_index="1", device_type="Ascend-910B3") == 90


def test_a_soft_slice_with_all_of_the_cores_is_not_charged_for_the_chip():
    pods = [bound("p", soft(8192, 100))]
    now = scrape(a_chip((Process(1, 900 * MIB, 0.4),), 35), pods, {1: "p/main"})
    assert [now.value(metric) for metric in (USED, LIMIT, BUSY, CAP)] == [900 * MIB, 8192 * MIB, 0.4, 1]
    assert scrape(a_chip(None, 35), pods, {}).value(USED) is None


def test_only_a_pod_with_a_ceiling_has_a_guarantee_apart_from_its_limit():
    elastic = replace(fraction(), ceiling_mib=40960)
    borrowing = replace(elastic, memory_mib=12288, borrowed_mib=4096)
    now = scrape(a_gpu(), [bound("fixed", fraction()), bound("elastic", elastic), bound("borrowing", borrowing)], {})
    assert by("pod", now, LIMIT) == {"fixed": 8192 * MIB, "elastic": 8192 * MIB, "borrowing": 12288 * MIB}
    assert by("pod", now, GUARANTEED) == {"elastic": 8192 * MIB, "borrowing": 8192 * MIB}


@pytest.mark.slow
@needs_user_namespaces
def test_uncapped_jobs_on_one_chip_are_told_apart_and_their_limits_follow_a_resize(new_lab, tmp_path):
    lab = new_lab("Ascend910B3")
    exporter = start_exporter(lab)
    as_in_a_pod = ("unshare", "--map-root-user", "--pid", "--fork")  # It can't know the id that the exporter sees.
    busy = lab.start(f"--memory 4Gi --record {tmp_path}/use", *as_in_a_pod, *cann.python(WORKING.format(1000, 10**12)))
    busy.hear()
    idle = lab.start("--memory 2Gi", *cann.python(WORKING.format(200, 0)))
    idle.hear()
    exporter.until(lambda now: by("job_id", now, USED) == {"1": 1112 * MIB, "2": 312 * MIB})  # The runtime takes 112.
    now = exporter.until(lambda now: (now.value(BUSY, job_id="1") or 0) > 0.8 and now.value(BUSY, job_id="2") == 0)
    assert by("job_id", now, CAP) == {}

    def used_cores():
        return [job["devices"][0]["used_cores"] for job in lab.jobs()]

    eventually(lambda: (cores := used_cores())[0] > 80 and cores[1] == 0, ignoring=TypeError)

    idle.finish()
    lab.aliquot("resize", "1", "--memory=17000", "--cores=100")
    now = exporter.until(lambda now: now.value(CAP, job_id="1") == 1 and now.value(BUSY, job_id="1") > 0.8)
    assert (now.value(LIMIT, job_id="1"), now.value(USED, job_id="1")) == (17000 * MIB, 1112 * MIB)
    busy.finish()
    (use,) = json.loads((tmp_path / "use").read_text())["devices"].values()
    assert 1000 <= use["peak_memory_mib"] < 1200


@pytest.mark.slow
def test_a_gpu_jobs_limit_follows_its_loan_and_top_names_the_loan(lab):
    lab.start("--memory 2Gi --memory-ceiling 8Gi", *python("start(); allocate(3000); tell(0); pause()")).hear()
    now = start_exporter(lab).until(lambda now: (now.value(LIMIT) or 0) > 3000 * MIB)
    assert now.value(GUARANTEED) == 2048 * MIB
    assert now.value(USED) <= now.value(LIMIT)
    assert "GiB borrowed)" in lab.aliquot("top", "--once", env={"COLUMNS": "160"})[0]
