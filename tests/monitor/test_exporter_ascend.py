"""The exporter on Ascend hosts where the driver answers differently."""

from tests.exporter import start_exporter


def test_without_root_every_chip_has_figures_and_its_vnpus_are_reported_missing(new_lab):
    lab = new_lab("8xAscend910B3")
    lab.machine.set_ascend_host(as_root=False)
    now = start_exporter(lab).until(lambda now: len(now.all("npu_chip_info_utilization")) == 8)
    assert now.why_missing("vnpu_pod_total_memory") == {"no_permission"}
    assert not now.down()


def test_a_950_has_figures(new_lab):
    lab = new_lab("2xAscend950PR")
    lab.machine.use_npu(3, 7, 4096, 80)
    now = start_exporter(lab).until(lambda now: now.value("npu_chip_info_utilization", id="3") == 80)
    assert now.value("npu_chip_info_hbm_used_memory", id="3") == 4096
    assert now.value("machine_npu_nums") == 2
    assert not now.why_missing("vnpu_pod_total_memory")
