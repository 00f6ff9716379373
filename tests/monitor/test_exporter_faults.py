import signal
import sys

import pytest

from tests.exporter import free_port, start_exporter

HEAT, PROFILED, XIDS = "DCGM_FI_DEV_GPU_TEMP", "DCGM_FI_PROF_SM_ACTIVE", "aliquot_xid_errors_total"


def test_a_hung_device_is_reported_and_leaves_the_rest_fresh(new_lab):
    lab = new_lab("2xH100-80GB,2xAscend310P")
    lab.hold("--memory 1Gi", env={"CUDA_VISIBLE_DEVICES": "0"})
    exporter = start_exporter(lab)
    assert not exporter.scrape().down()
    lab.machine.set_gpu(0, hung=True)
    lab.machine.set_npu(2, hung=True)
    exporter.until(lambda now: {"gpu0", "npu-card24-chip0"} <= now.down())
    lab.machine.set_temperature(1, 77)
    now = exporter.until(lambda now: now.value(HEAT, gpu="1") == 77)
    assert (now.all(HEAT, gpu="0"), now.why_missing(HEAT, gpu="0")) == ([], {"failed"})
    assert [sample.labels["id"] for sample in now.all("npu_chip_info_temperature")] == ["3"]
    assert now.value("aliquot_slice_memory_limit_bytes") == 2**30
    assert not now.all("aliquot_slice_compute_used_ratio")

    lab.machine.set_gpu(0)
    exporter.until(lambda now: now.all(HEAT, gpu="0"))
    exporter.process.terminate()  # with the chip still hung
    assert "gpu0 is working again" in exporter.process.finish()[1]


def test_xids_are_counted_each_time_and_so_is_the_one_that_loses_the_gpu(new_lab, tmp_path):
    counters = tmp_path / "counters.csv"
    counters.write_text("DCGM_FI_DEV_XID_ERRORS,gauge\nDCGM_EXP_XID_ERRORS_COUNT,gauge")
    lab = new_lab("2xA100-80GB")
    exporter = start_exporter(lab, "-f", counters, "-x", "3000")
    assert [sample.value for sample in exporter.scrape().all(XIDS)] == [0] * 4
    for code in (48, 31, 48):
        lab.machine.raise_xid(1, code)
    now = exporter.until(lambda now: now.value("DCGM_EXP_XID_ERRORS_COUNT", xid="48", window_size_in_ms="3000") == 2)
    assert [now.value(XIDS, gpu="1", cause=cause) for cause in ("device", "program")] == [2, 1]
    assert now.value("DCGM_FI_DEV_XID_ERRORS", err_code="48", err_msg="Double Bit ECC Error") == 48

    lab.machine.set_gpu(0, lost=True)
    lab.machine.raise_xid(0, 79)
    exporter.until(lambda now: now.value(XIDS, gpu="0", cause="device") == 1 and now.down() == {"gpu0"})
    now = exporter.until(lambda now: not now.all("DCGM_EXP_XID_ERRORS_COUNT", xid="48"))
    assert now.value("aliquot_xid_errors_by_code_total", xid="48") == 2


def test_a_lost_engine_takes_only_its_own_fields_and_is_found_again(lab):
    port = free_port()

    def engine():
        return lab.spawn([sys.executable, "-m", "aliquot.sim.hostengine", port])

    exporter = start_exporter(lab, "-r", f"127.0.0.1:{port}")
    for stop in (signal.SIGKILL, signal.SIGSTOP):
        running = engine()
        exporter.until(lambda now: now.all(PROFILED) and not now.down())
        running.send_signal(stop)
        now = exporter.until(lambda now: now.down() == {"dcgm"})
        assert (len(now.all(HEAT)), now.all(PROFILED), now.why_missing(PROFILED)) == (1, [], {"dcgm_down"})


def test_without_dcgms_library_an_a100_says_what_it_lacks(lab):
    (lab.machine.libraries / "libdcgm.so.4").unlink()
    now = start_exporter(lab).fresh()
    assert (len(now.all(HEAT)), now.why_missing(PROFILED), now.down()) == (1, {"needs_dcgm"}, set())


def test_a_dead_kubelet_is_reported_and_other_owners_go_on(lab, tmp_path):
    lab.hold("--memory 1Gi")
    away = {"HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "none")}
    now = start_exporter(lab, "-k", "--pod-resources-kubelet-socket", tmp_path / "gone.sock", env=away).fresh()
    assert now.down() == {"kubelet"}
    assert now.one(HEAT).labels["job_id"] == "1"


@pytest.mark.parametrize("model", ["A100-80GB", "H100-80GB"])
def test_profiling_pauses_at_once_however_long_the_interval(new_lab, model):
    lab = new_lab(f"1x{model}")
    exporter = start_exporter(lab, interval_ms=3_600_000)
    exporter.scrape()
    lab.aliquot("profiling", "pause")
    now = exporter.until(lambda now: now.value("aliquot_profiling_paused"))
    assert (len(now.all(HEAT)), now.all(PROFILED), now.why_missing(PROFILED)) == (1, [], {"paused"})
    assert "paused until" in lab.aliquot("profiling", "pause", "--minutes", "0.02")[0]
    exporter.until(lambda now: not now.value("aliquot_profiling_paused") and now.why_missing(PROFILED) != {"paused"})
